"""Run a job through the SDK, and read what comes back."""

import io

import pandas as pd

from seepage import JobRequest


def submit(client, model, members, non_members, attacks=("loss",), **more):
    names = {"model": getattr(model, "ref", model), "members": members, "non_members": non_members}
    return client.submit(JobRequest(**names, attacks=[{"name": name} for name in attacks], **more)).id


def finish(client, job):
    state = client.wait(job)
    assert state.status == "succeeded", state.error
    records = client.request("GET", f"/jobs/{job}/records").text
    return client.result(job), pd.read_csv(io.StringIO(records), dtype={"label": str})


def audit(client, *arguments, **more):
    """The report and the records."""
    return finish(client, submit(client, *arguments, **more))


def audit_with(client, model, attacks, members="train", **more):
    """`attacks` are options by name, and the non-members are `holdout`."""
    chosen = [{"name": name, "options": options} for name, options in attacks.items()]
    request = JobRequest(model=model, members=members, non_members="holdout", attacks=chosen, **more)
    return finish(client, client.submit(request).id)


def stored_files(deployment):
    return sorted(
        path for name in ("blobs", "scratch") for path in (deployment.data_dir / name).rglob("*") if path.is_file()
    )
