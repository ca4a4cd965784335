"""SACRO-ML's LiRA, and on a table its QMIA: `WORKLOAD FOLDER SHADOW_MODELS...`. It prints scores and seconds."""

import json
import sys
import tempfile
import time
from pathlib import Path

import torch
from sacroml.attacks.likelihood_attack import LIRAAttack
from sacroml.attacks.qmia_attack import QMIAAttack
from sacroml.attacks.target import Target
from torch import nn

from benchmarks.peers.models import NETWORKS, load
from benchmarks.training import fit_batches


class Network(nn.Sequential):
    def __init__(self, workload: str) -> None:
        super().__init__(*NETWORKS[workload][0]())


def train(model: nn.Module, dataloader: torch.utils.data.DataLoader, **recipe: object) -> None:
    fit_batches(model, dataloader, recipe)


def main(workload: str, folder: Path, *counts: int) -> None:
    (model, data), training = load(workload, folder), {}
    if workload in NETWORKS:
        weights, model, recipe = model.state_dict(), Network(workload).eval(), NETWORKS[workload][1]
        model.load_state_dict(weights)
        training = dict.fromkeys(("model_module_path", "train_module_path"), "benchmarks/peers/sacroml_lira")
        training |= {"model_name": "Network", "model_params": {"workload": workload}}
        training |= {"train_params": recipe, "batch_size": recipe["batch_size"]}
        torch.optim.SGD(model.parameters(), 1)  # Its first use imports a compiler, which is no part of the attack.
    target, count, found = Target(model=model, **training, **data), len(data["y_train"]) + len(data["y_test"]), {}
    with tempfile.TemporaryDirectory() as output:
        training_time = 0.0
        for references in counts:
            # An attack reuses the shadow models in its folder, so the second of each pair only scores.
            took = {}
            for pooled in (False, True):
                attack = LIRAAttack(
                    output, False, references, mode="online-carlini", fix_variance=pooled, report_individual=True
                )
                started = time.perf_counter()
                attack.attack(target)
                took[pooled] = time.perf_counter() - started
                found[f"LiRA, {references} shadow models, fix_variance={pooled}"] = {
                    "scores": attack.result["member_prob"][-count:],
                    "seconds": training_time + took[False],
                }
            training_time += took[False] - took[True]
        if workload not in NETWORKS:
            attack, started = QMIAAttack(output, False, report_individual=True), time.perf_counter()
            attack.attack(target)
            if attack.attack_metrics:
                scores = attack.attack_metrics[0]["individual"]["member_prob"]
                found["QMIA"] = {"scores": scores, "seconds": time.perf_counter() - started}
    print(json.dumps(found))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), *map(int, sys.argv[3:]))
