"""Res-MIA on a ResNet that 10 clients train on lossless CIFAR-100 images. The argument is the data folder."""

import sys
from itertools import product
from pathlib import Path

from benchmarks import cifar
from benchmarks.lab import Table, figures_of, lab_for
from benchmarks.training import drawn
from benchmarks.weights.simulated import simulated_run

RECIPE = {
    "learning_rate": 0.1,
    "momentum": 0.9,
    "weight_decay": 5e-4,
    "schedule": "cosine",
    "epochs": 60,
    "batch_size": 32,
}
CLIENTS, A_CLIENT = 10, 300


def main(data: Path) -> None:
    table = Table("Res-MIA")
    with lab_for(*cifar.load(data / "cifar100-png.zip")[:2]) as lab:
        outside, *clients = drawn(0, len(lab.y), CLIENTS * A_CLIENT, *[A_CLIENT] * CLIENTS)
        inputs = *simulated_run(lab, cifar.resnet(100), clients, RECIPE), lab.records(outside)
        report = lab.audit(*inputs, {name: {} for name in ("loss", "entropy", "confidence", "gradient-attribution")})
        table.add(
            "model",
            {
                "on members": report.controls.fit[0].on_training_records,
                "on others": report.controls.fit[0].on_non_members,
            },
        )
        for name, result in report.results.items():
            table.add(name, figures_of(result))
        for upsampling, steps in product(("nearest", "bilinear"), range(1, 6)):
            result = lab.audit(*inputs, {"res-mia": {"steps": steps, "upsampling": upsampling}}).results["res-mia"]
            by_client = [part.auc.value for part in result.breakdown if part.by == "group"]
            table.add(
                f"{upsampling} K={steps}",
                {"AUC": result.auc.value, "least client": min(by_client), "most": max(by_client)},
            )
    table.show()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
