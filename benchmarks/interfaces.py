"""Each family of attack through HTTP, the SDK and the command, from files to a result: `[RECORDS...]`.

A cold run is the first on a new service, or for the command on one of its own. A warm run repeats it on a running
service that holds the files and the cache. It ends with the command's start-up.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

import seepage
from benchmarks.common import seconds
from benchmarks.families import FAMILIES, registered, write_inputs

COMMAND = Path(sys.executable).with_name("seepage")


def by_sdk(client: seepage.Client, folder: Path, job: dict[str, Any], attacks: list[str]) -> None:
    client.run(seepage.JobRequest(**registered(client, folder, job), attacks=[{"name": name} for name in attacks]))


def by_http(client: seepage.Client, body: dict[str, Any]) -> None:
    """On registered inputs."""
    job = client.http.post("/jobs", json=body).json()["id"]
    client.http.get(f"/jobs/{job}?wait=600")
    client.http.get(f"/jobs/{job}/result").raise_for_status()


def by_command(client: seepage.Client | None, folder: Path, job: dict[str, Any], attacks: list[str]) -> None:
    arguments = [f"--{name.replace('_', '-')}={job[name]}" for name in ("model", "members", "non_members") if job[name]]
    arguments += [f"--{name}={file}" for update in job.get("updates", ()) for name, file in update.items()]
    arguments += [f"--recipe={json.dumps(job['recipe'])}"] if "recipe" in job else []
    arguments += ["--architecture=new.pt2"] if job["model"] == "run" else []
    server = ["env", f"SEEPAGE_SERVER={client.url}", f"SEEPAGE_API_KEY={client.key}"] if client else []
    command = [*server, COMMAND, "audit", *arguments, *(f"--attack={name}" for name in attacks)]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    if done.returncode == 2:
        raise RuntimeError(done.stderr)


def start_up(folder: Path) -> None:
    def median(work: Any, *arguments: Any, **options: Any) -> str:
        return f"{np.median([seconds(work, *arguments, **options) for _ in range(5)]):.2f} s"

    print("--help:", median(subprocess.run, [COMMAND, "--help"], capture_output=True))
    print("import torch:", median(subprocess.run, [sys.executable, "-c", "import torch"]))
    print("a cold default audit:", median(by_command, None, folder, FAMILIES["outputs"][1], []))


def main(*sizes: int) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        for size in sizes:
            folder = write_inputs(Path(scratch, str(size)), size)
            for family, (names, job) in FAMILIES.items():
                attacks = names.split()
                with seepage.embedded() as client:
                    times = {name: seconds(by_sdk, client, folder, job, attacks) for name in ("SDK, cold", "SDK, warm")}
                    body = registered(client, folder, job) | {"attacks": [{"name": name} for name in attacks]}
                    times["HTTP, warm"] = seconds(by_http, client, body)
                    times["command, warm"] = seconds(by_command, client, folder, job, attacks)
                times["command, cold"] = seconds(by_command, None, folder, job, attacks)
                print(size, family, {name: round(took, 1) for name, took in times.items()}, flush=True)
        start_up(write_inputs(Path(scratch, "small"), 200))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:] or (200, 50_000)))
