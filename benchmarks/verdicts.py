"""How often the verdict is right, on simulated scores from ten attacks.

python -m benchmarks.verdicts [TRIALS]
"""

import sys
from collections import Counter
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.special import ndtri

from attacks.catalogue import catalogue
from attacks.grading.leaks import Graded
from attacks.grading.slices import slices
from attacks.grading.verdict import judge
from attacks.selection import RecordSet, select
from seepage.schemas.policies import Policy

ATTACKS, CLASSES = 10, 10
# Makes members' scores from standard normal ones.
Leak = Callable[[np.ndarray, np.random.Generator], np.ndarray]


def shifted(auc: float) -> Leak:
    return lambda scores, random: scores + ndtri(auc) * 2**0.5


def exposed(tpr: float) -> Leak:
    """A few members stand far out, so that the TPR at 1% FPR is `tpr` while the AUC stays near 0.5."""
    return lambda scores, random: scores + 10 * (random.random(len(scores)) < (tpr - 0.01) / 0.99)


def stretched(tpr: float) -> Leak:
    """Members' scores have a wider tail, so that the TPR at 1% FPR hangs on the threshold."""
    return lambda scores, random: scores * ndtri(0.99) / ndtri(1 - tpr)


def simulate(leak: Leak, members: int, non_members: int, trials: int, seed: int = 0) -> Counter[str]:
    """One attack sees the leak, and nine see none. All are independent, which is the hardest case."""
    random = np.random.default_rng(seed)
    sets = [
        RecordSet(role, role, random.integers(2**63, size=size, dtype=np.uint64), random.integers(CLASSES, size=size))
        for role, size in (("member", members), ("non_member", non_members))
    ]
    pool = select(sets, limit=10**6, seed=seed).pool
    parts = slices(pool, [str(label) for label in range(CLASSES)], by_update=False, seed=seed)
    attacks = [replace(catalogue()["loss"], name=f"attack-{number}") for number in range(ATTACKS - 1)]
    attacks.append(catalogue()["quantile"])
    verdicts: Counter[str] = Counter()
    for _ in range(trials):
        scores = random.standard_normal((ATTACKS, len(pool)))
        scores[0, :members] = leak(scores[0, :members], random)
        graded = [Graded(attack, row, parts) for attack, row in zip(attacks, scores, strict=True)]
        verdicts[judge(graded, [], Policy()).verdict] += 1
    return verdicts


PAST_A_LIMIT = {
    "AUC 0.601": shifted(0.601),
    "TPR 0.051, outliers": exposed(0.051),
    "TPR 0.051, wide tail": stretched(0.051),
}
SIZES = [(2000, 2000), (20_000, 500), (500, 20_000), (50, 20_000), (20_000, 50)]

if __name__ == "__main__":
    count = int(sys.argv[1]) if sys.argv[1:] else 1000
    cases = [("no leak", shifted(0.5), SIZES[0]), ("AUC 0.65", shifted(0.65), SIZES[0])]
    cases += [(name, leak, sizes) for name, leak in PAST_A_LIMIT.items() for sizes in SIZES]
    for name, leak, sizes in cases:
        found = simulate(leak, *sizes, count, seed=1)
        print(
            f"{name:22} {sizes!s:14}",
            *(f"{key} {found[key] / count:6.1%}" for key in ("pass", "inconclusive", "fail")),
            flush=True,
        )
