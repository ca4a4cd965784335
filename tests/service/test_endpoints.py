import itertools

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy.special import softmax
from sqlalchemy import text

from seepage import JobRequest
from seepage.connection import ServiceError
from tests.support.auditing import audit, finish, submit
from tests.support.endpoint import endpoint
from tests.support.samples import encoded, write_zip

V1 = "/v1/models/m:predict"


@pytest.fixture
def server(client, files):
    files.register(client)
    with endpoint(files.logits) as server:
        yield server


def register(client, server, path=V1, settings=None, **spec):
    model = client.register_model(
        endpoint={"url": server.url + path, **(settings or {})}, **{"sample": "holdout"} | spec
    )
    server.answered.clear()
    server.started.clear()
    return model


def named(scores, names, top=None):
    order = np.argsort(-scores, axis=1)[:, :top]
    return [
        [{"label": names[column], "score": row[column]} for column in columns]
        for row, columns in zip(scores, order, strict=True)
    ]


@pytest.mark.parametrize(
    ("path", "settings", "binary"),
    [
        ("/v2/models/m/infer", {}, False),
        ("/v2/models/m", {}, True),
        (V1, {}, False),
        ("/invocations", {}, False),
        ("/custom", {"mapping": {"request": {"job": {"x": "$records"}}, "outputs": "items.*.z"}}, False),
        ("/one", {"mapping": {"request": {"x": "$record"}, "outputs": "z"}}, False),
    ],
)
def test_each_protocol_gives_the_models_own_scores(client, server, files, path, settings, binary):
    server.binary = binary
    _, records = audit(client, register(client, server, path, settings), "train", "holdout")
    assert records["loss"].to_numpy() == pytest.approx(files.loss, abs=1e-4)


def test_registration_sends_no_record_and_the_plan_says_what_a_job_would(client, server, files):
    model = client.register_model(endpoint={"url": server.url + V1}, sample="holdout")
    assert not {row.tobytes() for batch in server.answered for row in batch} & {row.tobytes() for row in files.x}
    server.answered.clear()
    (transfer,) = client.plan(JobRequest(model=model.ref, members="train", non_members="holdout")).transfers
    assert (transfer.records, server.records) == (1600, 0)
    audit(client, model, "train", "holdout", attacks=())
    assert server.records == transfer.queries + 64


def test_what_cannot_be_known_is_asked_for(client, server):
    with pytest.raises(ServiceError, match="does not say what it takes"):
        client.register_model(endpoint={"url": server.url + V1})
    with pytest.raises(ServiceError, match=r"endpoint\.protocol"):
        register(client, server, "/custom")
    server.predict = lambda x: 1 / (1 + np.exp(-x.mean(axis=(1, 2, 3))))
    with pytest.raises(ServiceError, match="Declare `output`"):
        register(client, server)
    assert register(client, server, output="probabilities").info.class_count == 2


def test_a_label_only_endpoint_gets_the_attack_that_applies(client, server, files):
    server.predict = lambda x: files.logits(x).argmax(axis=1)
    report, records = audit(client, register(client, server), "train", "holdout", attacks=())
    assert (list(report.results), report.verdict) == (["gap"], "fail")
    assert (records["gap"] == (files.logits(files.x).argmax(axis=1) == files.y)).all()


def test_top_k_and_rounded_replies(client, server, files):
    server.predict = lambda x: named(softmax(files.logits(x).astype(float), axis=1).round(2), "0123456789", top=3)
    report, records = audit(client, register(client, server), "train", "holdout", attacks=())
    assert report.verdict == "fail"
    assert np.isfinite(records[list(report.results)].to_numpy()).all()
    assert np.exp(records["loss"].to_numpy()) == pytest.approx(np.exp(files.loss), abs=0.2)


def test_hugging_face_text(client, tmp_path):
    def predict(texts):
        positive = np.array([0.9 if "good" in text else 0.2 for text in texts])
        return named(np.c_[1 - positive, positive], ["NEGATIVE", "POSITIVE"])

    for name in "ab":
        rows = {
            "review": [f"{word} {name}{n}" for n in range(30) for word in ("good", "bad")],
            "label": ["positive", "negative"] * 30,
        }
        pd.DataFrame(rows).to_csv(tmp_path / "d.csv", index=False)
        client.register_dataset(tmp_path / "d.csv", name)
    with endpoint(predict) as server:
        _, records = audit(client, register(client, server, "/text", {"protocol": "huggingface"}, sample="b"), "a", "b")
    assert np.exp(records["loss"].to_numpy()) == pytest.approx([0.9, 0.8] * 60)


def test_hugging_face_images(client, server, files, tmp_path):
    server.predict = lambda x: named(
        softmax(files.logits(x).astype(float), axis=1), [f"LABEL_{n}" for n in range(10)], top=5
    )
    for name, rows in (("a", range(60)), ("b", range(700, 760))):
        images = {
            f"{files.y[row]}/{row}.png": encoded(Image.fromarray((files.x[row, 0] * 255).astype(np.uint8)))
            for row in rows
        }
        client.register_dataset(write_zip(tmp_path / "d.zip", images), name)
    model = register(client, server, "/image", {"protocol": "huggingface"}, sample="b")
    report, _ = audit(client, model, "a", "b", attacks=("loss", "res-mia"))
    assert report.controls.fit[0].on_training_records > 0.95
    assert len(report.results["res-mia"].details["decay"]["members"]) == 4


def test_requests_overlap_within_the_concurrency_and_the_rate(client, server):
    server.latency = 0.05
    audit(client, register(client, server, settings={"concurrency": 3}), "train", "holdout")
    assert server.most_in_flight == 3
    audit(client, register(client, server, settings={"rate_limit": 20}), "train", "holdout")
    assert server.started[-1] - server.started[0] > (len(server.started) - 3) / 20


def test_the_sample_shrinks_to_the_query_budget(client, server):
    report, _ = audit(client, register(client, server, settings={"query_budget": 1000}), "train", "holdout", attacks=())
    assert 800 < server.records <= 1000
    assert report.results["loss"].members < 200


def test_busy_and_broken_replies_are_retried_and_a_large_batch_is_split(client, server, files):
    model, count = register(client, server), itertools.count()
    refusals = {3: (429, {"Retry-After": "1"}), 5: (503, {}), 8: (500, {})}
    server.interfere = lambda request, records: (413, {}) if len(records) > 20 else refusals.get(next(count))
    report, records = audit(client, model, "train", "holdout")
    assert records["loss"].to_numpy() == pytest.approx(files.loss, abs=1e-4)
    assert client.wait(report.job).attempts == 1
    assert server.records == 1600 + 64
    assert np.diff(server.started).max() > 0.8


def test_a_redirect_is_never_followed(client, server, files):
    with endpoint(files.logits) as elsewhere:
        server.interfere = lambda request, records: (307, {"Location": elsewhere.url + V1})
        with pytest.raises(ServiceError, match="redirects"):
            register(client, server)
        assert elsewhere.started == []


def test_a_host_that_the_operator_did_not_allow_is_never_called(client, server):
    with pytest.raises(ServiceError, match="SEEPAGE_ALLOWED_HOSTS"):
        client.register_model(endpoint={"url": server.url.replace("127.0.0.1", "localhost") + V1}, sample="holdout")
    assert server.started == []


def test_credentials_reach_the_endpoint_and_nobody_else(deployment, either, files):
    files.register(either)
    with endpoint(files.logits) as server:
        server.interfere = lambda request, _: (
            None
            if (request.headers["Authorization"], request.path[-14:]) == ("Bearer open-sesame", "?code=let-me-in"[-14:])
            else (401, {})
        )
        with pytest.raises(ServiceError, match="401") as refused:
            register(either, server, headers={"Authorization": "Bearer open-sesame"})
        model = register(either, server, f"{V1}?code=let-me-in", headers={"Authorization": "Bearer open-sesame"})
        report, _ = audit(either, model, "train", "holdout")
    with deployment.store().read() as session:
        stored = [
            session.execute(text(f"SELECT * FROM {table}")).all() for table in ("model_versions", "jobs", "events")
        ]
    seen = f"{refused.value} {model} {report} {stored} {deployment.log.read_text()}"
    assert "open-sesame" not in seen
    assert "let-me-in" not in seen


@pytest.mark.parametrize("shown_by", ["answers", "version"])
def test_a_model_that_changes_in_mid_audit_fails_the_job(client, server, files, shown_by):
    def roll_out(request, records):
        if server.records > 900 and shown_by == "version":
            server.version = "2"
        elif server.records > 900:
            server.predict = lambda x: files.logits(x, files.updated)

    model, server.interfere = register(client, server, "/v2/models/m"), roll_out
    job = client.wait(submit(client, model, "train", "holdout"))
    assert job.status == "failed"
    assert "changed during the audit" in job.error


def test_a_snapshot_serves_as_the_model_before_an_update_and_goes_with_its_records(client, server, files):
    model = register(client, server)
    first, _ = audit(client, model, "train", "holdout", snapshot={"name": "before", "datasets": ["new-records"]})
    assert first.snapshot == "before:1"

    server.predict = lambda x: files.logits(x, files.updated)
    updated = client.register_model(files.updated_pt2)
    jobs = [
        submit(client, after, None, "holdout", ["update-diff"], updates=[{"previous": before, "added": "new-records"}])
        for before, after in (("before", model), ("classifier", updated))
    ]
    through_endpoint, from_files = (finish(client, job)[1]["update-diff"].to_numpy() for job in jobs)
    assert through_endpoint == pytest.approx(from_files, abs=1e-4)
    client.request("DELETE", "/datasets/train")
    assert client.http.get("/models/before").status_code == 404
