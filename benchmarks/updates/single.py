"""Table 2, the sweep over update sizes, the LiRA score and the SortedDiff baseline, on Fashion-MNIST."""

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks import fashion
from benchmarks.lab import Lab, Table, lab_for
from benchmarks.training import drawn
from benchmarks.updates.trials import (
    COMBINED,
    STRATEGIES,
    accuracies,
    audit_update,
    decision,
    logistic,
    paper_recipes,
)

# Targets draw on the first 50,000 images, and shadow models on the rest.
POOL, EARLIER = 50_000, 1000
TRIALS = {10: 100, 20: 20, 40: 20, 80: 10, 160: 10, 320: 10}
# The LiRA score and the other thresholds cost more, so they run at the headline's sizes, on the first trials.
FULLY_TRIED = {10: 40, 320: 10}
LIRA_SHADOWS, SORTED_DIFF_SHADOWS = 50, 30


def sorted_diff(lab: Lab, before: torch.nn.Module, after: torch.nn.Module, rows: np.ndarray) -> np.ndarray:
    """Chen et al., When Machine Unlearning Jeopardizes Privacy: the change in probabilities, in their earlier order."""
    with torch.no_grad():
        old, new = (model(torch.as_tensor(lab.x[rows])).softmax(1) for model in (before, after))
    return (new - old).gather(1, old.argsort(1, descending=True)).numpy()


def shadows(lab: Lab, size: int) -> tuple[list[dict], dict]:
    """References for the LiRA score, and for each strategy a SortedDiff attack model."""
    recipes, references, features = paper_recipes(size), [], {strategy: [] for strategy in STRATEGIES}
    for number in range(LIRA_SHADOWS):
        earlier, added, others = (POOL + rows for rows in drawn(3000 + number, len(lab.y) - POOL, EARLIER, size, size))
        model = recipes.trained(lab, logistic(), earlier)
        references.append({"model": lab.model(model), "members": lab.records(earlier)})
        for strategy in STRATEGIES if number < SORTED_DIFF_SHADOWS else ():
            after = recipes.updated(lab, model, strategy, earlier, added)
            features[strategy].append(sorted_diff(lab, model, after, np.r_[added, others]))
    truth = np.tile(np.arange(2 * size) < size, SORTED_DIFF_SHADOWS)
    return references, {
        strategy: make_pipeline(StandardScaler(), LogisticRegression()).fit(np.concatenate(found), truth)
        for strategy, found in features.items()
    }


def main() -> None:
    table, strict = Table("Accuracy"), Table("ScoreRatio at the thresholds for precision")
    with lab_for(*fashion.load()) as lab:
        for size, trials in TRIALS.items():
            recipes = paper_recipes(size)
            references, baselines = shadows(lab, size) if size in FULLY_TRIED else ([], {})
            for seed in range(trials):
                earlier, added, others, spare = drawn(seed, POOL, EARLIER, size, size, EARLIER + 2 * size + 500)
                first = recipes.trained(lab, logistic(), earlier)
                before, data = lab.model(first), (lab.records(added), lab.records(others))
                for strategy in STRATEGIES:
                    second, row = recipes.updated(lab, first, strategy, earlier, added), f"{size} {strategy}"
                    pair = before, lab.model(second)
                    table.add(row, accuracies(audit_update(lab, *pair, *data, {"gap": {}, "loss": {}, **COMBINED})))
                    if seed >= FULLY_TRIED.get(size, 0):
                        continue
                    by_lira = {name: {"score": "lira"} for name in COMBINED} | {"lira": {}}
                    report = audit_update(lab, *pair, *data, by_lira, references=references)
                    table.add(row, accuracies(report, suffix=" (LiRA)"))
                    guesses = baselines[strategy].predict(sorted_diff(lab, first, second, np.r_[added, others]))
                    table.add(row, {"SortedDiff": (guesses == (np.arange(2 * size) < size)).mean()})
                    recipe = recipes.for_service(strategy, records=EARLIER)
                    report = audit_update(lab, *pair, data[0], lab.records(spare), COMBINED, recipe=recipe, seed=seed)
                    for rule in ("batch", "transfer", "rank"):
                        table.add(row, accuracies(report, rule, f" ({rule})") if rule != "batch" else {})
                        found = decision(report, "update-ratio", rule, "precision")
                        strict.add(row, {f"{rule} precision": found.precision, f"{rule} recall": found.recall})
            table.show()
    strict.show()


if __name__ == "__main__":
    main()
