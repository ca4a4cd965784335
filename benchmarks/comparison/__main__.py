"""`DATA OUT [WORKLOAD...]` runs the comparison over five seeds, and writes its figures and a plot to OUT.

The peers are installed by name into OUT/peers, unless that exists. `diffusion` and `gradients` are workloads too.
"""

import io
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import KFold, cross_val_predict

import seepage
from attacks.grading.roc import Roc
from benchmarks.common import peak_memory, run_peer
from benchmarks.comparison.plot import plot
from benchmarks.comparison.workloads import WORKLOADS
from benchmarks.diffusion import race
from benchmarks.lab import Table
from benchmarks.peers.models import NETWORKS
from benchmarks.weights import gradients

SEEDS = range(100, 105)
PEERS = ("adversarial-robustness-toolbox", "sacroml", "opacus", "diffusers", "transformers")
# SACRO-ML has no way to train a transformer.
SHADOW_MODELS = {"mlp": 16, "cnn": 8, "forest": 32}
# Jobs beside the default audit.
FURTHER = {
    "mlp": {"with the recipe": {"recipe": NETWORKS["mlp"][1]}},
    "forest": {"2 references": {"attacks": [{"name": "rmia", "options": {"references": 2}}]}},
    "distilbert": {"loss alone": {"attacks": [{"name": "loss"}]}},
}
Row = tuple[str, dict[str, float]]


def graded(scores: np.ndarray, member: np.ndarray) -> dict[str, float]:
    roc = Roc.of(scores, member)
    rates = {f"TPR at {fpr:.1%}": roc.tpr_at(fpr).value for fpr in (0.01, 0.001) if roc.resolves(fpr)}
    return rates | {"AUC": roc.auc().value}


def ours(client: seepage.Client, workload: str, folder: Path, seed: int) -> Iterator[Row]:
    """Each job is timed whole, on a running service. Deleting the model then empties the cache."""
    sets = [client.register_dataset(folder / name) for name in ("members", "others")]
    for name, job in ({"default": {}} | FURTHER.get(workload, {})).items():
        model = client.register_model(folder / "model")
        with peak_memory() as peak:
            started = time.perf_counter()
            report = client.audit(model, *sets, seed=seed, **job)
            cost = {"seconds": time.perf_counter() - started, "MB": peak[0]}
        records = pd.read_csv(io.BytesIO(client.request("GET", f"/jobs/{report.job}/records").content))
        client.request("DELETE", f"/models/{model.model}")
        for attack, result in report.memberships.items():
            scored = records.dropna(subset=attack)
            figures = graded(scored[attack].to_numpy(), (scored["set"] == "member").to_numpy())
            yield f"Seepage, {name}: {attack} ({result.access})", figures | cost
        if len(report.results) > 1:
            member = (records["set"] == "member").to_numpy()
            scored = records[list(report.results)].notna().all(axis=1).to_numpy()
            scores = combined(records[list(report.results)].to_numpy()[scored], member[scored], seed)
            yield f"Not in the product, {name}: all attacks combined", graded(scores, member[scored])


def combined(scores: np.ndarray, member: np.ndarray, seed: int) -> np.ndarray:
    """Boosted trees over every attack's score, cross-fitted on halves. They did better than linear models."""
    trees = HistGradientBoostingClassifier(max_iter=60, max_depth=3, early_stopping=False)
    return cross_val_predict(
        trees, scores, member, cv=KFold(2, shuffle=True, random_state=seed), method="decision_function"
    )


def theirs(python: str, workload: str, folder: Path) -> Iterator[Row]:
    """Only the attack is timed, without imports or loading."""
    runs = {"ART": ["art_black_box", workload, folder]}
    if workload in SHADOW_MODELS:
        runs["SACRO-ML"] = ["sacroml_lira", workload, folder, SHADOW_MODELS[workload]]
    for peer, arguments in runs.items():
        with peak_memory("benchmarks.peers") as peak:
            settings = run_peer(python, *arguments)
        for setting, found in settings.items():
            scores = np.array(found["scores"])
            cost = {"seconds": found["seconds"], "MB": peak[0]}
            yield f"{peer}: {setting}", graded(scores, np.arange(len(scores)) < len(scores) / 2) | cost


def installed(folder: Path) -> str:
    if not folder.exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([folder / "bin/pip", "install", "--quiet", f"torch=={torch.__version__}", *PEERS], check=True)
    return str(folder / "bin/python")


def main(data: Path, out: Path, *chosen: str) -> None:
    out.mkdir(exist_ok=True)
    python, chosen = installed(out / "peers"), chosen or (*WORKLOADS, "diffusion", "gradients")
    with seepage.embedded() as client:
        for workload in filter(WORKLOADS.get, chosen):
            table = Table(workload)
            for seed in SEEDS:
                with tempfile.TemporaryDirectory() as scratch:
                    WORKLOADS[workload](data, folder := Path(scratch), seed)
                    for row, figures in (*ours(client, workload, folder, seed), *theirs(python, workload, folder)):
                        table.add(row, figures)
                (out / f"{workload}.json").write_text(json.dumps(table.rows))
            table.show()
    plot({name: json.loads(file.read_text()) for name in WORKLOADS if (file := out / f"{name}.json").exists()}, out)
    if "diffusion" in chosen:
        race.main(python, str(data / "memorising-ddpm"))
    if "gradients" in chosen:
        gradients.main(python)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), Path(sys.argv[2]).resolve(), *sys.argv[3:])
