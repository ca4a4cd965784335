"""Up to 10 updates of 10 records each, on Fashion-MNIST."""

import numpy as np

from benchmarks import fashion
from benchmarks.lab import Table, lab_for
from benchmarks.training import drawn
from benchmarks.updates.trials import STRATEGIES, logistic, paper_recipes

SIZE, LENGTHS, TRIALS = 10, (2, 4, 8, 10), 12


def main() -> None:
    table, recipes = Table("Accuracy over a chain"), paper_recipes(SIZE)
    with lab_for(*fashion.load()) as lab:
        for seed in range(TRIALS):
            earlier, others, *added = drawn(seed, 50_000, 1000, SIZE * LENGTHS[-1], *[SIZE] * LENGTHS[-1])
            first, names = recipes.trained(lab, logistic(), earlier), list(map(lab.records, added))
            for strategy in STRATEGIES:
                models = [first]
                for step, rows in enumerate(added):
                    models.append(recipes.updated(lab, models[-1], strategy, np.r_[earlier, *added[:step]], rows))
                versions = list(map(lab.model, models))
                for length in LENGTHS:
                    updates = [{"previous": versions[step], "added": names[step]} for step in range(length)]
                    attacks = {"update-back-front": {}, "update-delta": {}}
                    outside = lab.records(others[: SIZE * length])
                    report = lab.audit(versions[length], None, outside, attacks, updates=updates)
                    for name, result in report.results.items():
                        figures = {f"{name} {kind}": value for kind, value in result.assignment}
                        table.add(f"{length} updates {strategy}", figures)
    table.show()


if __name__ == "__main__":
    main()
