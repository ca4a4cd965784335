"""Every attack gives the same result on a stand-in for a GPU, which refuses any tensor that was left on the host."""

import copy
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
import transformers
from diffusers import DDPMScheduler
from sqlalchemy import select
from torch import nn

from attacks.catalogue import catalogue
from seepage import JobRequest, Recorder, export_model
from store.blobs import Shelf
from store.inputs import resolve
from store.tables import JobRow
from tests.support.diffusion import Memoriser, export_denoiser, pictures, pixel_pipeline, stable_diffusion
from tests.support.samples import digits, train
from tests.support.second_device import second_device
from workers.forking import FIXED
from workers.runner.auditing import audit
from workers.runner.link import Link
from workers.runner.protocol import JOURNAL_FILE
from workers.sources import audit_task

RECIPE = {"learning_rate": 0.1, "epochs": 2, "batch_size": 64, "precision": "float32"}
# As little work as each takes. What they draw at random depends on how it is batched, which depends on the device.
RANDOM = {
    "lira": {"references": 2},
    "rmia": {"references": 2},
    "white-box": {"epochs": 1, "size": "small"},
    "white-box-unsupervised": {"epochs": 1, "size": "small"},
    "federated-active": {"attacked_rounds": 1, "rate": 0.1},
    "generate-filter": {"candidates": 2, "steps": 2},
    "mge": {"candidates": 2, "steps": 5},
    "settle": {"candidates": 2, "rounds": 1},
    "combined": {},
}


@pytest.fixture
def compare(client, embedded, tmp_path, monkeypatch):
    def run(names, **fields):
        attacks = [{"name": name, "options": RANDOM.get(name, {})} for name in names]
        expected = client.run(JobRequest(members="a", non_members="b", attacks=attacks, **fields))
        store = embedded.store()
        with store.read() as session:
            job = session.scalars(select(JobRow).filter_by(public_id=expected.job)).one()
            inputs = resolve(session, job.project_id, JobRequest.model_validate(job.request))
            shelf = Shelf(store.blobs, job.project_id, tmp_path)
            task = audit_task(store.settings, shelf, job, inputs, device="cuda", wanted=None)
        store.close()
        monkeypatch.chdir(tmp_path)
        monkeypatch.setenv("USE_HUB_KERNELS", FIXED["USE_HUB_KERNELS"])
        monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
        Path(JOURNAL_FILE).touch()
        with second_device():
            found = audit(task, Link(mock.Mock(recv_bytes=lambda: b"yours"))).report
        assert found.not_tested == expected.not_tested
        assert set(found.results) == set(names)
        for name in set(names) - RANDOM.keys():
            assert found.results[name].auc.value == pytest.approx(expected.results[name].auc.value, abs=0.02), name

    return run


def test_the_stand_in_refuses_what_cuda_does():
    with second_device():
        there = torch.ones(3).to("cuda")
        assert (there[torch.arange(2)] * torch.tensor(2)).cpu().numpy().tolist() == [2, 2]
        for slip in (lambda: there + torch.ones(3), lambda: torch.as_tensor(np.ones(3)) * there, there.exp().numpy):
            with pytest.raises(AssertionError):
                slip()


def register_sets(client, folder, **sets):
    for name, columns in sets.items():
        np.savez(folder / "set.npz", **columns)
        client.register_dataset(folder / "set.npz", name)


def test_the_attacks_on_a_classifier(client, compare, tmp_path):
    x, y = digits()
    parts = {"a": slice(120), "b": slice(120, 240), "first": slice(60), "second": slice(60, 120)}
    register_sets(client, tmp_path, **{name: {"x": x[rows], "y": y[rows]} for name, rows in parts.items()})
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.PReLU(), nn.Flatten(), nn.Linear(144, 10))
    client.register_model(export_model(model, tmp_path / "m.pt2", x), "m")
    recorder = Recorder(tmp_path / "run")
    for number, name in enumerate(("first", "second"), 1):
        sent, rows = copy.deepcopy(model.state_dict()), parts[name]
        recorder.record(number, sent=sent, aggregate=train(model, x[rows], y[rows], 1, 1e-3).state_dict())
        client.register_model(recorder.folder, "m", architecture="m:1")
    recipe = RECIPE | {"augmentation": {"shift": 1, "flip": True}, "federation": {"clients": 2}}
    private = {"strategy": "sgd-new", "dp": {"noise_multiplier": 1, "max_grad_norm": 1}}
    updates = [{"previous": "m:1", "added": "first"}, {"previous": "m:2", "added": "second"}]
    names = [name for name, attack in catalogue().items() if not attack.for_diffusion]
    compare(names, model="m:3", updates=updates, recipe=recipe | {"update": private})


def test_a_fine_tuned_transformer(client, compare, tmp_path):
    words = [f"w{number}" for number in range(5000)]
    random = np.random.default_rng(0)
    for name in "ab":
        lines = [f"{' '.join(random.choice(words, 3 + row % 4))},{row % 2}\n" for row in range(40)]
        (tmp_path / "set.csv").write_text("".join(["text,label\n", *lines]))
        client.register_dataset(tmp_path / "set.csv", name)
    vocabulary = {word: number for number, word in enumerate(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words])}
    config = transformers.DistilBertConfig(vocab_size=len(vocabulary), dim=16, n_layers=1, n_heads=2, hidden_dim=16)
    transformers.DistilBertTokenizer(vocab=vocabulary).save_pretrained(tmp_path / "tuned")
    for name, kind in (("tuned", "ForSequenceClassification"), ("base", "Model")):
        getattr(transformers, f"DistilBert{kind}")(config).save_pretrained(tmp_path / name)
        client.register_model(tmp_path / name, name, **{"max_tokens": 8} if name == "tuned" else {})
    compare(["loss", "gradient-norm", "gradient-attribution", "rmia"], model="tuned", base="base", recipe=RECIPE)


@pytest.mark.parametrize("kind", ["exported", "pixels", "latent"])
def test_the_attacks_on_a_diffusion_model(client, compare, tmp_path, kind):
    side = 16 if kind == "latent" else 8
    register_sets(client, tmp_path, a={"x": pictures(12, 1, side)}, b={"x": pictures(12, 2, side)})
    names = ["pia", "settle"]
    if kind == "exported":
        export_denoiser(Memoriser(pictures(12, 1), 0.3), tmp_path / "m")
        names = [name for name, attack in catalogue().items() if attack.for_diffusion]
    else:
        pipeline = stable_diffusion(tmp_path) if kind == "latent" else pixel_pipeline(DDPMScheduler())
        pipeline.save_pretrained(tmp_path / "m")
    compare(names, model=client.register_model(tmp_path / "m").ref)
