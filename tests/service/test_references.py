import json
import os
import re

import lightgbm
import numpy as np
import pandas as pd
import psutil
import pytest
import torch
import xgboost
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sqlalchemy import func, select

from models_registry.boosting import xgboost_parameters
from seepage import export_model
from seepage.connection import ServiceError
from store.tables import ArtifactRow, JobRow, ShardRow
from tests.support.auditing import audit, audit_with, finish, submit
from tests.support.deployments import composed
from tests.support.networks import WORDS, saved, text_model
from tests.support.processes import eventually, seepage
from tests.support.samples import digits, mlp, people, train

RECIPE = {"optimizer": "adam", "learning_rate": 0.01, "epochs": 300, "batch_size": 800}
BOTH = ("loss", "lira", "rmia")


def artifacts(deployment, report):
    with deployment.store().read() as session:
        return session.scalar(
            select(func.count()).select_from(ArtifactRow).join(JobRow).where(JobRow.public_id == report.job)
        )


def test_references_are_trained_once_and_go_with_their_records(embedded, client, files):
    files.register(client)
    attacks = {"loss": {}, "lira": {"references": 4}, "rmia": {"references": 3}}
    (first, scores), (second, again) = (audit_with(client, "classifier", attacks, recipe=RECIPE) for _ in range(2))
    assert (first.verdict, first.controls.references.alike, first.plan.references) == ("fail", True, 4)
    assert first.results["lira"].tpr_at_1pct_fpr.value > 5 * first.results["loss"].tpr_at_1pct_fpr.value
    pd.testing.assert_frame_equal(scores, again)
    # A job's own artifacts are its scores, and whatever it had to compute.
    assert (artifacts(embedded, first), artifacts(embedded, second)) == (1 + 2 + 4, 1)
    assert artifacts(embedded, audit_with(client, "classifier", {"lira": {"references": 6}}, recipe=RECIPE)[0]) == 1 + 2
    assert "they are like it" in client.request("GET", f"/jobs/{first.job}/report").text
    client.request("DELETE", "/datasets/holdout")
    assert artifacts(embedded, first) == 0


def test_references_that_do_not_learn_cannot_give_a_pass(client, files):
    files.register(client)
    lax = {"limits": {"auc": 1, "tpr_at_1pct_fpr": 1, "tpr_at_01pct_fpr": 1}}
    recipe = RECIPE | {"learning_rate": 1e-7, "epochs": 1, "augmentation": {"flip": True, "shift": 1}}
    report, _ = audit_with(client, "classifier", {"lira": {"references": 4}}, recipe=recipe, policy=lax)
    assert (report.verdict, [reason.code for reason in report.reasons]) == ("inconclusive", ["references"])
    assert (report.results["lira"].options["queries"], report.plan.queries) == (10, 10 * 1600)


@pytest.mark.parametrize(
    ("more", "field", "words"),
    [
        ({}, "attacks.0.name", "Give a `recipe`"),
        ({"recipe": RECIPE | {"lr": 1}}, "recipe.lr", "no such field"),
        ({"recipe": {"parameters": {"max_depth": 3}}}, "recipe.parameters", "XGBoost's"),
        ({"references": [{"model": "classifier", "members": "train"}]}, "references.0.model", "audited model itself"),
        ({"recipe": RECIPE, "base": "absent"}, "base", "no model"),
    ],
)
def test_a_job_that_cannot_have_references_is_refused(client, files, more, field, words):
    files.register(client)
    asked = {"model": "classifier", "members": "train", "non_members": "holdout", "attacks": [{"name": "lira"}]}
    with pytest.raises(ServiceError) as refusal:
        client.request("POST", "/jobs", json=asked | more)
    assert [(fault.field, words in fault.message) for fault in refusal.value.problem.errors] == [(field, True)]


def test_the_owners_own_references_from_the_command_line(client, files, tmp_path):
    named = []
    for number, rows in enumerate(np.split(np.random.default_rng(0).permutation(1600), 2)):
        np.savez(tmp_path / f"{number}.npz", x=files.x[rows], y=files.y[rows])
        export_model(train(mlp(number + 1), files.x[rows], files.y[rows]), tmp_path / f"{number}.pt2", files.x)
        named += ["--reference", tmp_path / f"{number}.pt2", "--reference-members", tmp_path / f"{number}.npz"]
    inputs = ("--model", "model.pt2", "--members", "train.npz", "--non-members", "holdout.npz", "--out", tmp_path)
    done = seepage("audit", *inputs, *named, "--server", client.url, cwd=files.folder, SEEPAGE_API_KEY=client.key)
    results = json.loads((tmp_path / "report.json").read_text())["results"]
    assert (done.returncode, results["lira"]["details"], results["rmia"]["options"]["references"]) == (
        1,
        {"mode": "online"},
        2,
    )
    assert results["rmia"]["auc"]["value"] > results["loss"]["auc"]["value"]


def test_an_update_is_rehearsed_and_scored_by_lira_without_the_earlier_records(client, files, tmp_path):
    update = {"strategy": "sgd-new", "learning_rate": 0.003, "epochs": 40}
    (tmp_path / "recipe.json").write_text(json.dumps(RECIPE | {"update": update}), encoding="utf-8-sig")
    inputs = ("--model", "updated.pt2", "--previous", "model.pt2", "--added", "new-records.npz", "--out", tmp_path)
    attacks = (
        "--attack",
        "update-diff:score=lira,references=5",
        "--attack",
        "update-ratio",
        "--attack",
        "lira:references=10",
    )
    options = ("--non-members", "holdout.npz", "--recipe", tmp_path / "recipe.json", "--server", client.url)
    done = seepage("audit", *inputs, *attacks, *options, cwd=files.folder, SEEPAGE_API_KEY=client.key)
    report = json.loads((tmp_path / "report.json").read_text())
    assert (done.returncode, report["controls"]["references"]["alike"]) == (1, True)
    for name in ("update-diff", "update-ratio"):
        found = {
            item["rule"]: item["accuracy"]
            for item in report["results"][name]["thresholds"]
            if item["aim"] == "accuracy"
        }
        assert found["batch"] > 0.6
        assert found["transfer"] == pytest.approx(found["batch"], abs=0.06)
    assert report["results"]["lira"]["auc"]["value"] > report["results"]["update-ratio"]["auc"]["value"]
    assert "<td>Transfer</td>" in (tmp_path / "report.html").read_text()


def forest():
    columns = make_column_transformer((OneHotEncoder(), ["job"]), remainder="passthrough")
    return make_pipeline(columns, RandomForestClassifier(20, n_jobs=-1))


def booster(library, x, y):
    x = x.astype({"job": "category"})
    if library == "xgboost":
        return xgboost.XGBClassifier(n_estimators=30, max_depth=8, enable_categorical=True).fit(x, y).get_booster()
    return lightgbm.LGBMClassifier(n_estimators=40, min_child_samples=3, verbose=-1).fit(x, y).booster_


@pytest.mark.parametrize("library", ["sklearn", "xgboost", "lightgbm"])
def test_other_models_are_fitted_again_by_default_even_sorted_and_with_a_class_of_one_row(client, tmp_path, library):
    table = people().rename(columns={"hours per week": "hours"})
    table.loc[1, "job"] = "The only one"
    table["label"] = np.r_[0, (table["label"][1:] == "yes") + 1]
    for name, part in (("train", table[:600]), ("holdout", table[600:])):
        part.sort_values("label").to_csv(tmp_path / name, index=False)
        client.register_dataset(tmp_path / name, name)
    x, y = table[:600].drop(columns="label"), table["label"][:600]
    model = client.register_model(
        export_model(forest().fit(x, y) if library == "sklearn" else booster(library, x, y), tmp_path / "m")
    )
    report, _ = audit(client, model, "train", "holdout", attacks=())
    assert (report.verdict, report.controls.references.alike) == ("fail", True)
    assert report.results["lira"].auc.value > report.results["loss"].auc.value + 0.03


def test_a_forest_of_other_records_passes_with_its_references(client, tmp_path):
    table = people(6000)
    for name, part in (("train", table[:2000]), ("holdout", table[2000:4000])):
        part.to_csv(tmp_path / name, index=False)
        client.register_dataset(tmp_path / name, name)
    fitted = forest().fit(table[4000:].drop(columns="label"), table["label"][4000:])
    report, _ = audit(client, client.register_model(export_model(fitted, tmp_path / "m")), "train", "holdout", ())
    assert (report.verdict, "lira" in report.results) == ("pass", True)


def test_xgboosts_parameters_are_read_from_its_trees():
    x, y = digits()
    used = {"max_depth": 4, "learning_rate": 0.17, "reg_lambda": 3, "min_child_weight": 2}
    model = xgboost.XGBClassifier(n_estimators=5, **used).fit(x.reshape(len(x), -1), y)
    found = xgboost_parameters(json.loads(model.get_booster().save_raw("json"))["learner"])
    assert {name: found[name] for name in used} == pytest.approx(used, rel=0.01)


def test_a_model_that_cannot_be_fitted_again_is_audited_without_references(client, files, tmp_path):
    x = files.x.reshape(1600, -1)
    for name, rows in (("train", slice(700)), ("holdout", slice(700, None))):
        np.savez(tmp_path / "data.npz", x=x[rows], y=files.y[rows])
        client.register_dataset(tmp_path / "data.npz", name)
    pipeline = make_pipeline(FrozenEstimator(StandardScaler().fit(x[:700])), HistGradientBoostingClassifier(max_iter=2))
    model = client.register_model(export_model(pipeline.fit(x[:700], files.y[:700]), tmp_path / "m"))
    usual, asked = (audit(client, model, "train", "holdout", attacks)[0] for attacks in ((), BOTH))
    before = client.register_model(export_model(pipeline.fit(x[:600], files.y[:600]), tmp_path / "m")).ref
    update, _ = audit(
        client, model, "train", "holdout", ["update-diff"], updates=[{"previous": before, "added": "train"}]
    )
    assert "FrozenEstimator" in update.results["update-diff"].details["no_transfer"]
    assert "FrozenEstimator" in next(omission.reason for omission in usual.not_tested if omission.name == "lira")
    assert ["attack-broke" in [reason.code for reason in report.reasons] for report in (usual, asked)] == [False, True]


def test_a_fine_tuned_transformer_has_references_from_its_base_and_its_update_is_attributed(client, tmp_path):
    random, (model, tokenizer) = np.random.default_rng(0), text_model()
    texts = [" ".join(random.choice(WORDS, random.integers(4, 12))) for _ in range(240)]
    table = pd.DataFrame({"text": texts, "label": random.integers(2, size=240)})
    for name, part in (("train", table[:120]), ("holdout", table[120:])):
        part.to_csv(tmp_path / name, index=False)
        client.register_dataset(tmp_path / name, name)
    base = client.register_model(saved(model, tokenizer, tmp_path / "base")).ref
    optimiser, inputs = (
        torch.optim.Adam(model.parameters(), 0.01),
        tokenizer(texts[:120], padding=True, return_tensors="pt"),
    )
    for _ in range(40):
        optimiser.zero_grad()
        model.train()(**inputs, labels=torch.tensor(table["label"][:120])).loss.backward()
        optimiser.step()
    tuned = client.register_model(saved(model, tokenizer, tmp_path / "tuned")).ref
    more = {"recipe": RECIPE | {"epochs": 40}, "base": base, "updates": [{"previous": base, "added": "train"}]}
    report, _ = audit_with(client, tuned, {"rmia": {"references": 2}, "update-attribution": {}}, **more)
    assert report.controls.references.alike
    assert report.results["update-attribution"].details["source"] == "weights"
    assert min(result.auc.low for result in report.results.values()) > 0.6


def test_shards_spread_over_workers_and_outlive_a_helper(tmp_path, files):
    one_thread = {"OMP_NUM_THREADS": "1", "SEEPAGE_LEASE_SECONDS": "3"}
    with composed(tmp_path, **one_thread) as deployment, deployment.start_worker() as second:
        client, store = deployment.client(), deployment.store()

        def holders():
            with store.read() as session:
                return len(set(session.scalars(select(ShardRow.holder).where(ShardRow.holder.is_not(None)))))

        model, recipe = files.register(client), RECIPE | {"epochs": 250}
        shared = finish(client, submit(client, model, "train", "holdout", ["lira"], recipe=recipe))
        assert int(re.search(r'shards"?[=:] ?(\d+)', deployment.log.read_text())[1]) > 0

        # A copy under another name shares no cached shard, and its job is led by the worker that stays.
        psutil.Process(second.pid).suspend()
        again = client.register_model(files.pt2, output="logits")
        job = submit(client, again, "train", "holdout", ["lira"], recipe=recipe)
        eventually(lambda: holders() == 1)
        psutil.Process(second.pid).resume()
        eventually(lambda: holders() == 2)
        os.kill(second.pid, 9)
        pd.testing.assert_frame_equal(finish(client, job)[1], shared[1])
        assert (client.wait(job).attempts, holders()) == (1, 0)
