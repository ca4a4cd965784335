import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np
import pytest
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext
from sqlalchemy import text
from sqlalchemy.exc import DBAPIError
from torch import nn

from seepage import export_model
from seepage.connection import ServiceError
from store.tables import Base
from tests.support.auditing import audit, finish, stored_files, submit
from tests.support.deployments import serving
from tests.support.processes import eventually, seepage

JOB = {"model": "classifier", "members": "train", "non_members": "holdout", "attacks": [{"name": "loss"}]}


def refusal(reply, status):
    assert (reply.status_code, reply.headers["content-type"]) == (status, "application/problem+json"), reply.text
    return reply.json()


def actions(client, **filters):
    return [event["action"] for event in client.http.get("/events", params=filters).json()["items"]][::-1]


def test_the_default_audit_end_to_end(either, files):
    files.register(either)
    job = submit(either, "classifier", "train", "holdout", attacks=())
    report, records = finish(either, job)
    assert report.verdict == "fail"
    assert list(records.columns[:3]) == ["set", "row", "label"]
    on_outputs = {"loss", "confidence", "entropy", "gap", "quantile", "res-mia"}
    assert (
        set(report.results) == {*on_outputs, "gradient-norm", "combined", "gradient-attribution"} < set(records.columns)
    )
    assert records["loss"].to_numpy() == pytest.approx(files.loss, abs=1e-4)
    assert report.provenance.sources[0].sha256 == either.http.get("/models/classifier/versions/1").json()["sha256"]
    assert actions(either, subject=f"jobs/{job}") == ["job.submitted", "job.started", "job.succeeded"]


def test_every_openapi_example_runs(client, files):
    files.register(client)
    client.register_model(files.updated_pt2, "classifier")
    document = httpx.get(f"{client.url}/openapi.json").json()
    schemas = document["components"]["schemas"]
    for example in schemas["JobRequest"]["examples"]:
        assert finish(client, client.request("POST", "/jobs", json=example).json()["id"])[0].results
    assert client.http.post("/keys", json=schemas["KeyRequest"]["examples"][0]).status_code == 201
    assert client.http.put("/policies/strict", json=schemas["Policy"]["examples"][0]).status_code == 200
    references = {part.partition('"')[0] for part in json.dumps(document).split("#/components/schemas/")[1:]}
    assert references <= set(schemas)


def test_the_documented_forms_work_as_a_browser_sends_them(client, files):
    paths = httpx.get(f"{client.url}/openapi.json").json()["paths"]
    for path, file in (("/v1/datasets", files.folder / "train.npz"), ("/v1/models/{name}/versions", files.pt2)):
        fields = paths[path]["post"]["requestBody"]["content"]["multipart/form-data"]["schema"]["properties"]
        form = {name: field["example"] for name, field in fields.items() if name != "file"}
        client.request("POST", path[3:].format(name="m"), data=form, files={"file": file.read_bytes()})
    assert client.http.get("/datasets/train").json()["info"]["labels"]
    assert client.register_dataset(files.folder / "train.npz", label="").info.labels is None


def test_attacks_are_listed_with_their_option_schemas(client):
    attacks = {attack["name"]: attack for attack in client.http.get("/attacks").json()["items"]}
    assert attacks["res-mia"]["options"]["properties"]["upsampling"]["enum"] == ["nearest", "bilinear"]
    assert (attacks["quantile"]["calibrated"], attacks["gap"]["access"]) == (True, "labels")


def test_roles_and_revocation(deployment, either, files):
    files.register(either)
    made = {role: either.http.post("/keys", json={"name": role, "role": role}).json() for role in ("read", "submit")}
    reader, submitter = (deployment.client(key["secret"]).http for key in made.values())
    assert reader.get("/datasets/train").status_code == 200
    refusal(reader.post("/jobs", json=JOB), 403)
    assert submitter.post("/jobs/dry-run", json=JOB).status_code == 200
    for reply in (submitter.delete("/datasets/train"), submitter.get("/keys"), submitter.put("/policies/p", json={})):
        refusal(reply, 403)
    either.request("DELETE", f"/keys/{made['read']['id']}")
    refusal(reader.get("/datasets"), 401)
    with deployment.store().read() as session:
        kept = str(session.execute(text("SELECT * FROM keys")).all()) + either.http.get("/keys").text
    assert made["submit"]["secret"] not in kept + either.http.get("/events").text + deployment.log.read_text()


def test_projects_see_nothing_of_each_other(deployment, either, new_project, files):
    files.register(either)
    job, stranger = submit(either, "classifier", "train", "holdout"), new_project(deployment).http
    for path in ("/datasets/train", "/models/classifier", f"/jobs/{job}", f"/jobs/{job}/records"):
        refusal(stranger.get(path), 404)
    refusal(stranger.post("/jobs", json=JOB), 422)
    assert [stranger.get(path).json()["items"] for path in ("/jobs", "/datasets", "/models")] == [[], [], []]


def test_the_first_start_shows_the_admin_key_once_and_the_operator_can_make_another(tmp_path):
    for _ in range(2):
        with serving(tmp_path) as service:
            assert service.client().http.get("/keys").status_code == 200
            other = seepage("admin-key", "--project", "other", **service.settings).stdout.strip()
            assert "project.created" in actions(service.client(other))
    assert service.log.read_text().count("Admin key") == 1
    assert "serving at http://127.0.0.1:" in service.log.read_text()


def test_versions_and_datasets_are_immutable(either, files):
    first = files.register(either)
    assert either.register_model(files.updated_pt2, "classifier").version == 2
    assert either.http.get("/models/classifier/versions/1").json()["sha256"] == first.sha256
    assert either.register_dataset(files.folder / "train.npz", "train").info.records == 700
    with pytest.raises(ServiceError, match="other contents"):
        either.register_dataset(files.folder / "holdout.npz", "train")
    either.request("DELETE", "/models/classifier")
    assert either.http.get("/models").json()["items"] == []
    assert either.register_model(files.pt2, "classifier").version == 3


def test_a_job_answers_202_and_honours_its_idempotency_key(either, files):
    files.register(either)
    with ThreadPoolExecutor(6) as pool:
        replies = list(
            pool.map(lambda _: either.http.post("/jobs", json=JOB, headers={"Idempotency-Key": '"k"'}), range(6))
        )
    assert {(reply.status_code, reply.headers["location"]) for reply in replies} == {
        (202, f"/v1/jobs/{replies[0].json()['id']}")
    }
    refusal(either.http.post("/jobs", json=JOB | {"seed": 1}, headers={"Idempotency-Key": "k"}), 422)
    assert either.http.get(f"/jobs/{replies[0].json()['id']}?wait=60").json()["status"] == "succeeded"
    assert len(either.http.get("/jobs?verdict=fail").json()["items"]) == 1


def test_lists_are_paged_by_cursor(either):
    for number in range(5):
        either.request("PUT", f"/policies/p{number}", json={})
    names, params = [], {"limit": 2}
    while params:
        page = either.http.get("/policies", params=params).json()
        names += [item["name"] for item in page["items"]]
        params = page["next_cursor"] and {"limit": 2, "cursor": page["next_cursor"]}
    assert names == ["p4", "p3", "p2", "p1", "p0"]


def test_a_named_policy_decides_and_its_waiver_shows_in_the_report_and_the_history(client, files):
    files.register(client)
    limits = {"auc": 1, "tpr_at_1pct_fpr": 1, "tpr_at_01pct_fpr": 1}
    client.request("PUT", "/policies/lax", json={"limits": limits, "waivers": {"calibrated-attack": "public data"}})
    report, _ = audit(client, "classifier", "train", "holdout", policy="lax")
    assert report.verdict == "pass"
    assert "public data" in client.http.get(f"/jobs/{report.job}/report").text
    assert "public data" in client.http.get("/events?action=job.succeeded").text


@pytest.mark.parametrize(
    ("change", "field", "words"),
    [
        ({"attacks": [{"name": "res-mia", "options": {"step": 2}}]}, "attacks.0.options.step", "Did you mean 'steps'"),
        ({"attacks": [{"name": "res-mia", "options": {"factor": 1}}]}, "attacks.0.options.factor", "greater than"),
        ({"attacks": [{"name": "los"}]}, "attacks.0.name", "Did you mean 'loss'"),
        ({"attacks": [{"name": "update-diff"}]}, "attacks.0.name", "previous version"),
        ({"sead": 1}, "sead", "no such field"),
        ({"policy": {"limits": {"auc": 2}}}, "policy.limits.auc", "less than"),
        ({"members": "absent"}, "members", "no dataset"),
        ({"members": "holdout"}, "members", "same file"),
        ({"members": "flat"}, "members", "(N, 64), but the model takes (N, 1, 8, 8)"),
        ({"members": "holed"}, "members", "NaN"),
        ({"members": "many-classes"}, "model", "cannot be matched"),
        ({"members": "unlabelled"}, "members", "no labels"),
    ],
)
def test_a_bad_job_is_refused_at_submission_by_field(client, files, tmp_path, change, field, words):
    files.register(client)
    x, y = files.x[:50], files.y[:50]
    odd = {
        "flat": {"x": x.reshape(50, -1), "y": y},
        "holed": {"x": np.where(x > 0.9, np.nan, x), "y": y},
        "many-classes": {"x": x, "y": y + 5},
        "unlabelled": {"x": x},
    }
    if (name := change.get("members")) in odd:
        np.savez(tmp_path / "odd.npz", **odd[name])
        client.register_dataset(tmp_path / "odd.npz", name)
    (fault,) = refusal(client.http.post("/jobs", json=JOB | change), 422)["errors"]
    assert fault["field"] == field
    assert words in fault["message"]
    assert client.http.get("/jobs").json()["items"] == []


def test_a_bad_upload_leaves_nothing_behind(embedded, client, files):
    eventually(lambda: not any((embedded.data_dir / "scratch").iterdir()))
    before = stored_files(embedded)
    for path, source in (("/datasets", files.folder / "train.npz"), ("/models/m/versions", files.pt2)):
        fields = {"name": "d"} if path == "/datasets" else {}
        whole = source.read_bytes()
        flipped = whole[:5000] + bytes(100) + whole[5100:]
        for content in (whole[:3000], flipped, b"", b"\0\1\2 not a file of ours"):
            assert (
                refusal(client.http.post(path, data=fields, files={"file": content}), 422)["errors"][0]["field"]
                == "file"
            )
        assert (
            "colour"
            in refusal(client.http.post(path, data=fields | {"colour": "x"}, files={"file": whole}), 422)["detail"]
        )
        refusal(client.http.post(path, content=whole), 415)
        refusal(
            client.http.post(
                path, content=b"--a\r\nbroken", headers={"content-type": "multipart/form-data; boundary=a"}
            ),
            422,
        )
    assert stored_files(embedded) == before
    assert actions(client) == ["project.created", "key.created"]


def test_oversized_bodies_are_refused(tmp_path):
    with serving(tmp_path, SEEPAGE_MAX_UPLOAD_MB="1") as service:
        http = service.client().http
        refusal(http.post("/datasets", data={"name": "d"}, files={"file": bytes(2**21)}), 413)
        refusal(http.post("/jobs", json={"model": "x" * 2**24}), 413)


def test_a_model_that_returns_nan_fails_its_job_at_once(client, files, tmp_path):
    class Logarithm(nn.Module):
        def forward(self, x):
            return (x.flatten(1)[:, :10] - 0.001).log()

    files.register(client)
    job = client.wait(
        submit(
            client, client.register_model(export_model(Logarithm(), tmp_path / "m.pt2", files.x)), "train", "holdout"
        )
    )
    assert (job.status, job.attempts) == ("failed", 1)
    assert (
        "NaN" in job.error == refusal(client.http.get(f"/jobs/{job.id}/result"), 409)["detail"].partition("failed. ")[2]
    )


@pytest.mark.parametrize("path", ["/datasets/train", "/models/classifier"])
def test_deletion_removes_bytes_and_derivatives_and_keeps_the_history(deployment, either, files, path):
    def ours():
        return {file.name for file in stored_files(deployment) if "blobs" in file.parts} - theirs

    theirs = {file.name for file in stored_files(deployment)}
    model = either.register_model(
        export_model(nn.Sequential(nn.Flatten(), nn.Linear(64, 10)), deployment.log.with_name("m.pt2"), files.x),
        "classifier",
    )
    noise = np.random.default_rng().random((200, 1, 8, 8))
    for name, rows in (("train", slice(100)), ("holdout", slice(100, 200))):
        np.savez(deployment.log.with_name("d.npz"), x=noise[rows], y=files.y[rows])
        either.register_dataset(deployment.log.with_name("d.npz"), name)
    registered = ours()
    deleted = model.sha256 if "models" in path else either.http.get(path).json()["sha256"]
    report, _ = audit(either, "classifier", "train", "holdout")
    assert len(ours() - registered) == 3

    either.request("DELETE", path)
    assert ours() == registered - {deleted}
    for part in ("result", "report", "records"):
        refusal(either.http.get(f"/jobs/{report.job}/{part}"), 410)
    assert either.wait(report.job).verdict == report.verdict
    assert actions(either, subject=f"jobs/{report.job}")[-2:] == ["job.succeeded", "job.purged"]


def test_no_trace_of_a_deleted_datasets_labels_stays_on_disk(embedded, client, files, tmp_path):
    for name, rows in (("a", slice(700)), ("b", slice(700, None))):
        np.savez(tmp_path / "d.npz", x=files.x[rows], y=np.char.add("diagnosis-", files.y[rows].astype(str)))
        client.register_dataset(tmp_path / "d.npz", name)
    audit(client, client.register_model(files.pt2), "a", "b")

    def traces():
        return [path for path in embedded.data_dir.rglob("*") if path.is_file() and b"diagnosis-" in path.read_bytes()]

    eventually(lambda: not any((embedded.data_dir / "scratch").iterdir()))
    assert traces()
    for name in "ab":
        client.request("DELETE", f"/datasets/{name}")
    assert traces() == []


def test_bytes_that_another_name_still_uses_survive_a_deletion(either, files):
    files.register(either)
    either.register_dataset(files.folder / "train.npz", "copy")
    either.request("DELETE", "/datasets/train")
    assert audit(either, "classifier", "copy", "holdout")[0].verdict == "fail"


def test_signals_are_reused_only_while_all_that_they_depend_on_is_the_same(embedded, client, files):
    def cached(job):
        with embedded.store().read() as session:
            query = "SELECT count(*) - 1 FROM artifacts JOIN jobs ON jobs.id = job_id WHERE public_id = :id"
            return session.scalar(text(query), {"id": job})

    files.register(client)
    (first, scores), (second, again) = (audit(client, "classifier", "train", "holdout") for _ in range(2))
    assert (cached(first.job), cached(second.job)) == (2, 0)
    assert scores.equals(again)
    client.register_model(files.updated_pt2, "classifier")
    assert not np.allclose(audit(client, "classifier", "train", "holdout")[1]["loss"], scores["loss"])


def test_without_labels_the_attacks_that_need_none_run(client, files, tmp_path):
    files.register(client)
    for name, rows in (("a", slice(700)), ("b", slice(700, None))):
        np.savez(tmp_path / "d.npz", x=files.x[rows])
        client.register_dataset(tmp_path / "d.npz", name)
    report, records = audit(client, "classifier", "a", "b", attacks=())
    assert set(report.results) == {"confidence", "entropy", "res-mia", "combined"}
    assert "true label" in next(item.reason for item in report.not_tested if item.name == "loss")
    assert records["label"].isna().all()


def test_hostile_class_names_stay_text(client, files, tmp_path):
    names = np.array(["<script>alert(1)</script>", "=1+1", 'a,"b"', "-1", *"456789"])
    for name, rows in (("a", slice(700)), ("b", slice(690, None))):
        np.savez(tmp_path / "d.npz", x=files.x[rows], y=names[files.y[rows]])
        client.register_dataset(tmp_path / "d.npz", name)
    report, records = audit(client, client.register_model(files.pt2, classes=list(names)), "a", "b")
    page = client.http.get(f"/jobs/{report.job}/report").text
    assert "<script" not in page
    assert "&lt;script&gt;" in page
    assert {"'=1+1", 'a,"b"', "-1"} < set(records["label"])
    assert records[records["loss"].isna()]["row"].tolist() == [*range(690, 700), *range(10)]


def test_the_migrations_make_the_schema_and_the_history_is_append_only(deployment):
    store = deployment.store()
    with store.writer.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), Base.metadata) == []
    for statement in ("DELETE FROM events", "UPDATE events SET actor = 'someone else'"):
        with pytest.raises(DBAPIError, match="append-only"), store.write() as session:
            session.execute(text(statement))


def test_the_api_starts_without_torch():
    code = "import sys, api.processes, attacks.catalogue as c; c.catalogue(); print({'torch'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "set()\n"
