"""What the first release stored still opens."""

import tarfile

import pandas as pd

from seepage import JobRequest
from seepage.schemas.policies import Policy
from tests.support.auditing import finish
from tests.support.deployments import serving
from tests.support.processes import ROOT

# The folder holds two versions of a small model of made-up records, one finished job, and its twin still queued.
KEY = "the-admin-key-of-the-stored-folder"


def test_a_request_of_the_first_release_keeps_its_idempotency_digest():
    request = JobRequest(model="m", non_members="b", updates=[{"previous": "m:1", "added": "a"}], policy=Policy())
    assert request.model_dump_json() == (
        '{"model":"m","members":null,"non_members":"b","updates":[{"previous":"m:1","added":"a"}],"attacks":[],'
        '"policy":{"limits":{"auc":0.6,"tpr_at_1pct_fpr":0.05,"tpr_at_01pct_fpr":0.01},"access":null,'
        '"required_attacks":[],"required_classes":[],"waivers":{}},"seed":0,"max_records":null,"snapshot":null}'
    )


def test_a_data_folder_of_the_first_release_opens_and_runs_its_waiting_job(tmp_path):
    with tarfile.open(ROOT / "tests/stored/first-release.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    with serving(tmp_path, key=KEY) as service:
        client = service.client()
        waiting, done = (job["id"] for job in client.request("GET", "/jobs").json()["items"])
        (old, old_scores), (new, new_scores) = finish(client, done), finish(client, waiting)
        assert "<polyline" in client.request("GET", f"/jobs/{done}/report").text
    assert (old.verdict, list(old.results)) == (new.verdict, list(new.results))
    pd.testing.assert_frame_equal(old_scores, new_scores, atol=1e-3)
