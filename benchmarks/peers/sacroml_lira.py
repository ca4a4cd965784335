"""SACRO-ML's online LiRA on the Fashion-MNIST MLP. It runs in the peers' environment, and prints JSON."""

import json
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from sacroml.attacks.likelihood_attack import LIRAAttack
from sacroml.attacks.target import Target
from torch import nn

from benchmarks import fashion
from benchmarks.training import fit_batches


class Mlp(nn.Sequential):
    def __init__(self) -> None:
        super().__init__(*fashion.mlp())


def train(model: nn.Module, dataloader: torch.utils.data.DataLoader, **recipe: object) -> None:
    fit_batches(model, dataloader, recipe)


def main(folder: Path, references: int) -> None:
    model, data = Mlp(), np.load(folder / "peer.npz")
    model.load_state_dict(torch.load(folder / "peer.pt"))
    target = Target(
        model=model.eval(),
        model_module_path="benchmarks/peers/sacroml_lira",
        model_name="Mlp",
        model_params={},
        train_module_path="benchmarks/peers/sacroml_lira",
        train_params=fashion.RECIPE,
        batch_size=fashion.RECIPE["batch_size"],
        **{name: data[name] for name in ("X_train", "y_train", "X_test", "y_test")},
    )
    torch.optim.SGD(model.parameters(), 1)  # Its first use imports a compiler, which is no part of the attack.
    found = {}
    with tempfile.TemporaryDirectory() as output:
        # The second setting reuses the first's shadow models, so only the first is timed.
        for pooled in (False, True):
            attack = LIRAAttack(
                output, False, references, mode="online-carlini", fix_variance=pooled, report_individual=True
            )
            started = time.perf_counter()
            attack.attack(target)
            found.setdefault("seconds", time.perf_counter() - started)
            found[f"fix_variance={pooled}"] = attack.result["member_prob"][
                -len(data["y_train"]) - len(data["y_test"]) :
            ]
    print(json.dumps(found))


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
