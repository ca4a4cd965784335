"""A small model and a job for each family of attack, at any number of records. The inputs are files in a folder."""

import copy
from pathlib import Path
from typing import Any

import numpy as np

import seepage
from benchmarks import fashion
from benchmarks.training import fit
from tests.support.diffusion import Memoriser, export_denoiser, pictures

RECIPE = fashion.RECIPE | {"epochs": 2}
CLASSIFIER = {"model": "new.pt2", "members": "members.npz", "non_members": "others.npz"}
UPDATES = [{"previous": "old.pt2", "added": "early.npz"}, {"previous": "middle.pt2", "added": "late.npz"}]
DIFFUSION = {"model": "drawer.pt2", "members": "drawn.npz", "non_members": "unseen.npz"}
# Each family's attacks, and its job with files in place of registered names.
FAMILIES: dict[str, tuple[str, dict[str, Any]]] = {
    "outputs": ("loss confidence entropy gap res-mia quantile combined", CLASSIFIER),
    "references": ("lira rmia", CLASSIFIER | {"recipe": RECIPE}),
    "updates": (
        "update-diff update-ratio update-back-front update-delta update-attribution",
        CLASSIFIER | {"members": None, "updates": UPDATES},
    ),
    "weights": ("gradient-norm gradient-attribution white-box white-box-unsupervised", CLASSIFIER),
    "federated": (
        "federated-passive federated-active",
        CLASSIFIER | {"model": "run", "recipe": RECIPE | {"federation": {"clients": 2}}},
    ),
    "diffusion membership": ("denoising-loss pia secmi", DIFFUSION),
    "extraction": ("generate-filter mge settle", DIFFUSION),
}


def write_inputs(folder: Path, records: int) -> Path:
    """Half of `records` are members. Fashion-MNIST for the classifiers, and made-up 8 x 8 images for diffusion."""
    folder.mkdir()
    (x, y), half = fashion.load(), records // 2
    rows = {"members": np.arange(half), "others": np.arange(half, records)}
    rows |= dict(zip(("early", "late"), np.array_split(rows["members"], 2), strict=True))
    for name, index in rows.items():
        clients = {"group": (index % 2).astype(str)} if name == "members" else {}
        np.savez(folder / f"{name}.npz", x=x[index], y=y[index], **clients)
    model = fit(fashion.mlp(), x[-2000:], y[-2000:], RECIPE)
    seepage.export_model(model, folder / "old.pt2", x)
    for name, index in (("middle", rows["early"]), ("new", rows["late"])):
        seepage.export_model(fit(model, x[index], y[index], RECIPE), folder / f"{name}.pt2", x)

    recorder, model = seepage.Recorder(folder / "run"), fashion.mlp()
    for number in (1, 2):
        shares = (rows["members"][client::2] for client in (0, 1))
        uploads = [
            fit(copy.deepcopy(model), x[index], y[index], RECIPE | {"epochs": 1}).state_dict() for index in shares
        ]
        mean = {name: (uploads[0][name] + uploads[1][name]) / 2 for name in uploads[0]}
        recorder.record(number, sent=model.state_dict(), uploads=dict(enumerate(uploads)), aggregate=mean)
        model.load_state_dict(mean)

    np.savez(folder / "drawn.npz", x=pictures(half, 1))
    np.savez(folder / "unseen.npz", x=pictures(half, 2))
    export_denoiser(Memoriser(pictures(half, 1)[:100], 0.1), folder / "drawer.pt2")
    return folder


def registered(client: seepage.Client, folder: Path, job: Any) -> Any:
    """The job with each file registered, and replaced by its name."""
    if isinstance(job, dict):
        return {name: value if name == "recipe" else registered(client, folder, value) for name, value in job.items()}
    if isinstance(job, list):
        return [registered(client, folder, item) for item in job]
    if job is None:
        return None
    if job.endswith(".npz"):
        return client.register_dataset(folder / job).name
    network = {"architecture": registered(client, folder, "new.pt2")} if job == "run" else {}
    return client.register_model(folder / job, **network).ref
