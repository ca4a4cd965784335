"""One trial on a classifier: our jobs, and then each setting of each peer."""

import io
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import seepage
from benchmarks.common import ON_OUTPUTS, costing, run_peer
from benchmarks.comparison.figures import Row, graded
from benchmarks.comparison.workloads import WORKLOADS
from benchmarks.peers.models import NETWORKS

# SACRO-ML feeds a network floats, which a transformer does not take.
SHADOW_MODELS = {"mlp": (16, 32), "cnn": (8, 16), "forest": (16, 64)}


def named(*attacks: str) -> dict[str, Any]:
    return {"attacks": [{"name": name} for name in (*ON_OUTPUTS, *attacks, "combined")]}


def jobs(client: seepage.Client, workload: str, folder: Path) -> dict[str, dict[str, Any]]:
    """Beside the default audit, those with no more access than a peer has."""
    found = {"default": {}, "outputs alone": named()}
    if workload == "mlp":
        found["outputs and the recipe"] = named("lira", "rmia") | {"recipe": NETWORKS["mlp"][1]}
    if workload == "distilbert":
        found |= {"default": {"base": client.register_model(folder / "base").ref}, "default with no base": {}}
    return found


def ours(client: seepage.Client, workload: str, folder: Path, seed: int) -> Iterator[Row]:
    """Each job is timed whole, on a running service. Deleting the model then empties the cache."""
    sets = [client.register_dataset(folder / name) for name in ("members", "others")]
    for name, job in jobs(client, workload, folder).items():
        model = client.register_model(folder / "model")
        with costing() as cost:
            report = client.audit(model, *sets, seed=seed, **job)
        records = pd.read_csv(io.BytesIO(client.request("GET", f"/jobs/{report.job}/records").content))
        client.request("DELETE", f"/models/{model.model}")
        for attack, result in report.memberships.items():
            scored = records.dropna(subset=attack)
            figures = graded(scored[attack].to_numpy(), (scored["set"] == "member").to_numpy())
            yield f"Seepage, {name}: {attack} ({result.access})", figures | cost


def theirs(python: str, workload: str, folder: Path) -> Iterator[Row]:
    """Only the attack is timed, without imports or loading."""
    runs = {"ART": ["art_black_box", workload, folder]}
    if workload in SHADOW_MODELS:
        runs["SACRO-ML"] = ["sacroml_lira", workload, folder, *SHADOW_MODELS[workload]]
    for peer, arguments in runs.items():
        with costing("benchmarks.peers") as cost:
            settings = run_peer(python, *arguments)
        for setting, found in settings.items():
            scores = np.array(found["scores"])
            figures = graded(scores, np.arange(len(scores)) < len(scores) / 2)
            yield f"{peer}: {setting}", figures | cost | {"seconds": found["seconds"]}


def trial(client: seepage.Client, python: str, data: Path, seed: int, workload: str) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as scratch:
        WORKLOADS[workload](data, folder := Path(scratch), seed)
        yield from ours(client, workload, folder, seed)
        yield from theirs(python, workload, folder)
