"""The reference control: an attack calibrated on models unlike the target can miss a leak, so it must not pass one."""

import numpy as np

from attacks.arrays import Floats, Ints, Mask
from attacks.evidence import AttackFailedError, Evidence
from attacks.references.answers import References
from seepage.schemas.reports import Reason, ReferenceControl

# How far the references' balanced accuracy may be from the target's, beyond two standard errors.
TOLERANCE = 0.07
# How far members and non-members may differ in the share of references trained on them, beyond three.
MOST_IMBALANCE = 0.05
# A class is compared only if the target is judged on this many of its records.
LEAST_CLASS = 3


def check_likeness(evidence: Evidence, references: References) -> tuple[ReferenceControl, list[Reason]]:
    pool = evidence.pool
    correct, inside = references.correct[:, evidence.positions], references.inside[:, evidence.positions]
    _refuse_unsound(references.margins, inside, pool.member)
    hit = (evidence.log_probs.argmax(axis=1) == pool.label)[None]
    figures, messages = {}, []
    for side, chosen, records in ((True, inside, "training records"), (False, ~inside, "other records")):
        own = pool.member == side
        sizes = np.bincount(pool.label[own], minlength=pool.label.max() + 1)
        compared = sizes[pool.label] >= min(LEAST_CLASS, sizes.max())
        target, error = _balanced(hit, (own & compared)[None], pool.label)
        theirs = _balanced(correct, chosen & compared, pool.label)[0] if (chosen & compared).any() else None
        figures[side] = theirs, target
        # References that memorise more than the target still show whatever it does memorise.
        if theirs is not None and (target - theirs if side else abs(target - theirs)) > TOLERANCE + 2 * error:
            messages.append(f"{theirs:.2f} on {records}, against the target's {target:.2f}")
    control = ReferenceControl(
        count=len(inside),
        on_training_records=figures[True][0],
        on_other_records=figures[False][0],
        target_on_training_records=figures[True][1],
        target_on_non_members=figures[False][1],
        alike=not messages,
    )
    message = (
        f"The reference models are unlike the target, so the attacks that use them failed to calibrate. Their "
        f"balanced accuracy is {', and '.join(messages)}."
    )
    remedy = "Correct the `recipe`, name the `base` model of a fine-tuning, and give enough records to train on."
    return control, [Reason(code="references", message=message, remedy=remedy)] if messages else []


def _refuse_unsound(margins: Floats, inside: Mask, member: Mask) -> None:
    if not np.isfinite(margins).all():
        raise AttackFailedError("The reference models diverged. Lower the recipe's `learning_rate`.")
    shares = inside.mean(axis=0)
    error = shares.std() * np.sqrt(1 / member.sum() + 1 / (~member).sum())
    if inside.all() or abs(shares[member].mean() - shares[~member].mean()) > MOST_IMBALANCE + 3 * error:
        raise AttackFailedError(
            f"The references were trained on {shares[member].mean():.0%} of the training records and "
            f"{shares[~member].mean():.0%} of the non-members, which gives the answer away. Train each on a random "
            "half of both, or on neither."
        )


def _balanced(correct: Mask, chosen: Mask, labels: Ints) -> tuple[float, float]:
    """Over the `chosen` of (models, records): balanced accuracy, and its standard error were there one model."""
    hits, trials = (np.bincount(labels, counted.sum(axis=0)) for counted in (correct & chosen, chosen))
    hits, trials = hits[trials > 0], trials[trials > 0]
    smoothed = (hits + 0.5) / (trials + 1)
    return float((hits / trials).mean()), float(np.sqrt((smoothed * (1 - smoothed) / trials).sum()) / len(trials))
