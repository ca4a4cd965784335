"""Table 2's CIFAR-10 rows and the distribution shifts, on a small CNN. The argument is the data folder."""

import sys
from itertools import product
from pathlib import Path

import numpy as np

from benchmarks import cifar
from benchmarks.lab import Table, lab_for
from benchmarks.training import drawn
from benchmarks.updates.trials import COMBINED, STRATEGIES, Recipes, accuracies, audit_update, decision

# The paper's epochs and ratios of rates. A small network trained from nothing needs ten times its rate.
RECIPES = Recipes(
    {"optimizer": "adam", "learning_rate": 1e-3, "epochs": 12, "batch_size": 128},
    {"sgd-new": {"learning_rate": 1e-4, "epochs": 4}, "sgd-full": {"epochs": 2}},
)
# Each model is updated this many times, each time on other records.
MODELS, UPDATES = 2, 6
# For each of (vehicle, animal), the class before and after the shift.
SHIFTS = {
    "hard": (("airplane", "automobile"), ("cat", "bird")),
    "easy": (("automobile", "truck"), ("cat", "dog")),
}


def table_two(x: np.ndarray, y: np.ndarray) -> None:
    table, earlier_size, size = Table("CIFAR-10 accuracy"), 3000, 30
    with lab_for(x, y) as lab:
        for seed in range(MODELS):
            earlier, spare, *draws = drawn(seed, len(y), earlier_size, earlier_size + 500, *[2 * size] * UPDATES)
            first = RECIPES.trained(lab, cifar.cnn(10), earlier)
            before = lab.model(first)
            for (turn, rows), strategy in product(enumerate(draws), STRATEGIES):
                pair = before, lab.model(RECIPES.updated(lab, first, strategy, earlier, rows[:size]))
                added, others = lab.records(rows[:size]), lab.records(rows[size:])
                attacks = {"gap": {}, "loss": {}, **COMBINED, "update-attribution": {}}
                table.add(strategy, accuracies(audit_update(lab, *pair, added, others, attacks)))
                if strategy == "sgd-new" or turn < 2:
                    # Under SGD-New the rehearsal updates the earlier version. Under SGD-Full it trains its own.
                    recipe = RECIPES.for_service(strategy, records=earlier_size if strategy == "sgd-full" else None)
                    outside = lab.records(spare if strategy == "sgd-full" else spare[:300])
                    report = audit_update(lab, *pair, added, outside, {"update-ratio": {}}, recipe=recipe)
                    table.add(strategy, accuracies(report, "transfer", " (transfer)"))
    table.show()


def shifts(x: np.ndarray, y: np.ndarray, classes: list[str]) -> None:
    table, size = Table("ScoreRatio under a shift"), 50
    with lab_for(x, np.isin(y, [classes.index(name) for name in ("bird", "cat", "dog")]).astype(int)) as lab:
        for (name, moves), seed in product(SHIFTS.items(), range(MODELS)):
            source, target = (
                np.flatnonzero(np.isin(y, [classes.index(pair[side]) for pair in moves])) for side in (0, 1)
            )
            earlier, held = (source[rows] for rows in drawn(seed, len(source), 1200, len(source) - 1200))
            first, random = RECIPES.trained(lab, cifar.cnn(2), earlier), np.random.default_rng(seed)
            before = lab.model(first)
            for share, _ in product((0.2, 0.6, 1.0), range(UPDATES - 1)):
                moved = round(2 * size * share)
                parts = (
                    random.choice(target, moved, replace=False),
                    random.choice(held, 2 * size - moved, replace=False),
                )
                added, others = np.split(random.permutation(np.concatenate(parts)), 2)
                data = lab.records(added), lab.records(others)
                for strategy in STRATEGIES:
                    after = lab.model(RECIPES.updated(lab, first, strategy, earlier, added))
                    report = audit_update(lab, before, after, *data, COMBINED)
                    precision = decision(report, "update-diff", aim="precision").precision
                    table.add(f"{name} {share} {strategy}", accuracies(report) | {"update-diff precision": precision})
    table.show()


if __name__ == "__main__":
    images, labels, names = cifar.load(Path(sys.argv[1]) / "cifar10-jpeg.zip")
    table_two(images, labels)
    shifts(images, labels, names)
