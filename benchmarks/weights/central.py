"""Nasr, Shokri and Houmansadr's attacks on one model and on a fine-tuning, on CIFAR-100.

The argument is the data folder.
"""

import copy
import sys
from pathlib import Path

import numpy as np
import torch
from sklearn.neural_network import MLPClassifier

from benchmarks import cifar, fashion
from benchmarks.lab import Lab, Table, figures_of, lab_for
from benchmarks.training import drawn, fit

RECIPE, SIZE, SEEDS = fashion.RECIPE | {"learning_rate": 0.03, "epochs": 25}, 2000, 3
LAYERS = {"last": "12", "second last": "10", "third last": "6", "fourth last": "3"}
HEADLINE = ("loss", "gradient-norm", "white-box", "white-box-unsupervised", "gradient-attribution")
ABLATIONS = {
    "black-box": {"features": "output+label"},
    "all layers' outputs": {"features": "activations+output+loss+label", "last": 3},
    # A layer's activations are its inputs: the outputs of the layer before.
    "outputs of the second last": {"features": "activations+label", "layers": LAYERS["last"]},
    "outputs of the third last": {"features": "activations+label", "layers": LAYERS["second last"]},
    **{f"gradients of the {place}": {"features": "gradients+label", "layers": name} for place, name in LAYERS.items()},
}


def shadow_accuracy(lab: Lab, model: torch.nn.Module, sides: list[np.ndarray], shadow_sides: list[np.ndarray]) -> float:
    """Shokri et al.'s attack with one shadow model, the paper's baseline for an attacker who knows no member."""

    def described(network: torch.nn.Module, rows: np.ndarray) -> np.ndarray:
        with torch.no_grad():
            output = network(torch.as_tensor(lab.x[rows])).softmax(1).numpy()
        return np.column_stack([np.sort(output)[:, -3:], output[np.arange(len(rows)), lab.y[rows]]])

    shadow, truth = (
        fit(cifar.cnn(100), lab.x[shadow_sides[0]], lab.y[shadow_sides[0]], RECIPE),
        np.arange(2 * SIZE) < SIZE,
    )
    attack = MLPClassifier((64,), random_state=0).fit(described(shadow, np.concatenate(shadow_sides)), truth)
    return attack.score(described(model, np.concatenate(sides)), truth)


def main(data: Path) -> None:
    table = Table("CIFAR-100")
    with lab_for(*cifar.load(data / "cifar100-png.zip")[:2]) as lab:
        for seed in range(SEEDS):
            inside, outside, *spare = drawn(seed, len(lab.y), *[SIZE] * 4)
            model = fit(cifar.cnn(100), lab.x[inside], lab.y[inside], RECIPE)
            inputs = lab.model(model), lab.records(inside), lab.records(outside)
            report = lab.audit(*inputs, {name: {} for name in HEADLINE})
            fitted = report.controls.fit[0]
            table.add("model", {"on members": fitted.on_training_records, "on others": fitted.on_non_members})
            for name, result in report.results.items():
                table.add(name, figures_of(result) | {"clusters": result.details.get("cluster_accuracy")})
            if seed:
                continue
            for name, options in ABLATIONS.items():
                table.add(name, figures_of(lab.audit(*inputs, {"white-box": options}).results["white-box"]))
            table.add("shadow model", {"accuracy": shadow_accuracy(lab, model, [inside, outside], spare)})
            added = spare[0][: 2 * SIZE // 3]
            tuned = fit(
                copy.deepcopy(model), lab.x[added], lab.y[added], RECIPE | {"learning_rate": 0.003, "epochs": 10}
            )
            update = [{"previous": inputs[0], "added": lab.records(added)}]
            report = lab.audit(lab.model(tuned), *inputs[1:], {"white-box": {}}, updates=update)
            for question, figures in report.results["white-box"].details["fine_tuning"].items():
                table.add(f"fine-tuning: {question}", {"accuracy": figures["accuracy"]["value"]})
    table.show()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
