"""The whole default audit, through the service, of real models on Fashion-MNIST at 2,000 + 2,000 records.

An innocent model is trained on 2,000 other records, and should pass. A leaky one is trained on the members.

python -m benchmarks.real_verdicts
"""

import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import torch

import seepage
from benchmarks import fashion
from benchmarks.common import run_job
from seepage.schemas.reports import Report


def audit(client: seepage.Client, folder: Path, seed: int, network, epochs: int, *, leaky: bool) -> Report:
    members, non_members, others = np.random.default_rng(seed).permutation(len(Y))[:6000].reshape(3, -1)
    torch.manual_seed(seed)
    trained_on = members if leaky else others
    model = fashion.train(network(), X[trained_on], Y[trained_on], epochs)
    names = []
    for rows in (members, non_members):
        np.savez(folder / "d.npz", x=X[rows], y=Y[rows])
        names.append(client.register_dataset(folder / "d.npz").name)
    return run_job(
        client, client.register_model(seepage.export_model(model, folder / "m.pt2", X)).ref, *names, seed=seed
    )


if __name__ == "__main__":
    X, Y = fashion.load()
    with seepage.embedded() as client, tempfile.TemporaryDirectory() as scratch:
        for network, epochs in ((fashion.mlp, 60), (fashion.cnn, 5)):
            verdicts = Counter(
                audit(client, Path(scratch), seed, network, epochs, leaky=False).verdict for seed in range(20)
            )
            print(f"innocent {network.__name__}: {dict(verdicts)}", flush=True)
        reports = [audit(client, Path(scratch), seed, fashion.mlp, 60, leaky=True) for seed in range(5)]
        print(f"leaky mlp: {dict(Counter(report.verdict for report in reports))}")
