"""The advantage (2 x accuracy - 1) of `update-attribution`, beside ScoreDiff and ScoreRatio, on Fashion-MNIST.

The arguments choose among `logistic`, `mlp` and `cnn`.
"""

import sys
from itertools import product

from benchmarks import fashion
from benchmarks.lab import Table, lab_for
from benchmarks.training import drawn
from benchmarks.updates.trials import (
    COMBINED,
    STRATEGIES,
    Recipes,
    accuracies,
    audit_update,
    logistic,
    paper_recipes,
)

# The updates' epochs and ratios of rates are those of the paper's own MLP (Purchase100) and CNN (CIFAR-10).
MLP = Recipes(fashion.RECIPE, {"sgd-new": {"learning_rate": 0.005, "epochs": 5}, "sgd-full": {"epochs": 10}})
CNN = Recipes(
    fashion.RECIPE | {"epochs": 12}, {"sgd-new": {"learning_rate": 0.005, "epochs": 4}, "sgd-full": {"epochs": 2}}
)
# The network, its recipes for a size of update, its earlier training records, and what the attacker sees.
CASES = {
    "logistic": (logistic, paper_recipes, 1000, "outputs"),
    "mlp": (fashion.mlp, lambda size: MLP, 2000, "weights"),
    "cnn": (fashion.cnn, lambda size: CNN, 2000, "weights"),
}
# Each of the models is updated this many times at each size, each time on other records.
MODELS, UPDATES = 4, {20: 6, 320: 1}


def main(cases: list[str]) -> None:
    with lab_for(*fashion.load()) as lab:
        for case in cases:
            (network, recipes_for, earlier_size, source), table = CASES[case], Table(f"Advantage on {case}")
            for seed, (size, updates) in product(range(MODELS), UPDATES.items()):
                recipes = recipes_for(size)
                earlier, *draws = drawn(seed, 50_000, earlier_size, *[2 * size] * updates)
                first = recipes.trained(lab, network(), earlier)
                before, members = lab.model(first), lab.records(earlier)
                for rows, strategy in product(draws, STRATEGIES):
                    after = lab.model(recipes.updated(lab, first, strategy, earlier, rows[:size]))
                    inputs = before, after, lab.records(rows[:size]), lab.records(rows[size:])
                    attribution = {"update-attribution": {"source": source}}
                    found = accuracies(audit_update(lab, *inputs, COMBINED | attribution))
                    if strategy == "sgd-full":
                        found |= accuracies(audit_update(lab, *inputs, attribution, members), suffix=" with members")
                    table.add(f"{size} {strategy}", {name: 2 * accuracy - 1 for name, accuracy in found.items()})
            table.show()


if __name__ == "__main__":
    main(sys.argv[1:] or list(CASES))
