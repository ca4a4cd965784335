import json
import time

import httpx
import numpy as np
import pytest
from standardwebhooks import Webhook

from seepage.connection import ServiceError
from tests.support.auditing import audit, finish, submit
from tests.support.deployments import serving
from tests.support.endpoint import Handler, endpoint
from tests.support.processes import eventually
from tests.support.receiver import receiver

LOSS = {"members": "train", "non_members": "holdout", "attacks": [{"name": "loss"}]}


def trigger(hook, body, **headers):
    headers = headers or {"Authorization": f"Bearer {hook['secret']}"}
    return httpx.post(hook["trigger_url"], json=body, headers=headers, trust_env=False)


def concluded(client, count):
    def pulls():
        found = list(client.items("/hooks/watch/pulls"))
        return len(found) == count and found[0]["state"] in ("done", "failed") and found

    return eventually(pulls)


def test_a_generic_hook_audits_each_version_once_and_against_the_last(either, files, tmp_path):
    first = files.register(either)
    both = [np.load(files.folder / f"{name}.npz") for name in ("train", "new-records")]
    np.savez(tmp_path / "grown.npz", **{name: np.concatenate([part[name] for part in both]) for name in "xy"})
    either.register_dataset(tmp_path / "grown.npz", "grown")
    with receiver(content=files.updated_pt2.read_bytes()) as store:
        settings = {"kind": "generic", "url": store.url, "headers": {"X-Token": "s3cret"}, **LOSS, "attacks": []}
        hook = either.request("PUT", "/hooks/watch", json=settings).json()
        assert trigger(hook, {"model": first.ref}, Authorization=f"Bearer {either.key}").status_code == 401
        assert trigger(hook, {"model": "classifier"}).status_code == 422
        for _ in range(2):
            assert trigger(hook, {"model": first.ref}).status_code == 202
        concluded(either, 1)
        trigger(hook, {"uri": f"{store.url}/model.pt2?signature=hidden", "members": "grown"})
        pulls = concluded(either, 2)
    assert store.received[0][0]["X-Token"] == "s3cret"
    assert (pulls[0]["model"], len(list(either.items("/jobs")))) == ("watch:1", 2)
    assert finish(either, pulls[0]["job"])[0].results["update-diff"].members == len(both[1]["y"])
    shown = json.dumps([pulls, list(either.items("/hooks")), list(either.items("/events"))])
    assert not [secret for secret in ("s3cret", "hidden", hook["secret"]) if secret in shown]
    either.request("DELETE", "/hooks/watch")
    assert trigger(hook, {"model": first.ref}).status_code == 401


def test_an_update_that_added_nothing_is_left_out_with_the_reason(client, files):
    first, second = files.register(client), client.register_model(files.updated_pt2, "classifier")
    updates = [{"previous": first.ref, "previous_members": "train"}]
    report, _ = audit(client, second, "train", "holdout", ["loss", "update-diff"], updates=updates)
    assert (list(report.results), report.not_tested[0].name) == (["loss"], "update-diff")
    assert "added no record" in report.not_tested[0].reason


def test_a_hook_that_cannot_work_is_refused_when_it_is_saved(client):
    for settings, words in [
        ({"kind": "mlflow", "url": "http://mlflow.invalid", "source": "m"}, "SEEPAGE_ALLOWED_HOSTS"),
        ({"kind": "mlflow"}, "needs `url` and `source`"),
        ({"kind": "generic", "members": "absent"}, "no dataset 'absent'"),
        ({"kind": "generic", "attacks": [{"name": "los"}]}, "Did you mean 'loss'"),
    ]:
        with pytest.raises(ServiceError, match=words):
            client.request("PUT", "/hooks/watch", json=settings)


def test_each_commit_to_a_hub_model_is_audited_once(tmp_path):
    from tests.service.test_formats import register_halves, reviews, text_classifier

    text_classifier(tmp_path / "hf")
    hub, old, new = {file.name: file.read_bytes() for file in (tmp_path / "hf").iterdir()}, "a0" * 20, "b1" * 20

    class Hub(Handler):
        def do_GET(self):
            if (content := hub.get(name := self.path.rpartition("/")[2])) is None:
                return self.reply(200, {"id": "a/b", "sha": old, "siblings": [{"rfilename": name} for name in hub]})
            return self.reply(200, content, {"ETag": f'"{len(name)}-{len(content)}"', "X-Repo-Commit": new})

        do_HEAD = do_GET

    def push(ref="refs/heads/main", commit=new):
        return {
            "repo": {"type": "model", "name": "a/b"},
            "updatedRefs": [{"ref": ref, "oldSha": old, "newSha": commit}],
        }

    with endpoint(None) as server, serving(tmp_path, HF_ENDPOINT=server.url, HF_HOME=str(tmp_path / "home")) as service:
        server.RequestHandlerClass, client = Hub, service.client()
        register_halves(client, reviews(), tmp_path)
        members, others = (data["name"] for data in list(client.items("/datasets"))[::-1])
        settings = {"kind": "huggingface", "source": "a/b", **LOSS, "members": members, "non_members": others}
        hook = client.request("PUT", "/hooks/watch", json=settings).json()
        assert trigger(hook, push(), **{"X-Webhook-Secret": "a guess"}).status_code == 401
        for body in (push("refs/pr/1", "c2" * 20), push(commit=None), push(), push()):
            assert trigger(hook, body, **{"X-Webhook-Secret": hook["secret"]}).status_code == 202
        assert [(pull["version"], pull["state"]) for pull in concluded(client, 2)] == [
            (new, "done"),
            (old, "predecessor"),
        ]
        assert next(client.items("/models/watch/versions"))["spec"]["hub"] == f"a/b@{new}"


def test_a_callback_is_signed_retried_and_ended_by_410(either, files):
    model = files.register(either)
    with pytest.raises(ServiceError, match="SEEPAGE_ALLOWED_HOSTS"):
        either.request("PUT", "/callbacks/ci", json={"url": "https://ci.invalid/"})
    with receiver(307, 200, 410) as server:
        secret = either.request("PUT", "/callbacks/ci", json={"url": f"{server.url}/in"}).json()["secret"]
        either.request("PUT", "/callbacks/other", json={"url": f"{server.url}/in", "model": "another"})
        report, _ = audit(either, model, "train", "holdout")
        eventually(lambda: len(server.received) == 2)
        first, second = (Webhook(secret).verify(body, headers) for headers, body in server.received)
        assert first == second
        assert len({headers["webhook-id"] for headers, _ in server.received}) == 1
        assert (first["type"], first["data"]["verdict"]) == ("audit.completed", report.verdict)
        either.wait(submit(either, model, "train", "holdout"))
        eventually(lambda: not list(either.items("/callbacks"))[-1]["active"])
        either.wait(submit(either, model, "train", "holdout"))
        time.sleep(1)
        assert len(server.received) == 3
