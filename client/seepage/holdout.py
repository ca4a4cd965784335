"""Reserve non-members before training."""

import hashlib
import math
from collections.abc import Iterable
from numbers import Real

from seepage.errors import InputError


def reserve_holdout(ids: Iterable[object], share: float = 0.1, salt: str = "") -> tuple[list[int], list[int]]:
    """The positions of the records to train on, and of those to hold out.

    A record's side depends on its id alone, so it is random, and the same in every retraining however the data grows
    or is ordered. Where records share a subject, pass the subject's id. Raising `share` only adds to the holdout.
    """
    if not 0 < share < 1:
        raise InputError("`share` must be between 0 and 1, such as 0.1 for a tenth.")
    train: list[int] = []
    holdout: list[int] = []
    for position, value in enumerate(ids):
        digest = hashlib.sha256(f"{salt}\0{_spelt(value, position)}".encode()).digest()
        (holdout if int.from_bytes(digest[:8]) < share * 2**64 else train).append(position)
    return train, holdout


def _spelt(value: object, position: int) -> str:
    """The same for 7, 7.0, "7" and a tensor of it, since a column's type can change between exports."""
    value = value.item() if hasattr(value, "item") else value
    if isinstance(value, Real) and value % 1 == 0:
        return str(math.floor(value))
    text = (value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)).strip()
    if text in ("", "None", "nan", "<NA>"):
        raise InputError(f"The record at position {position} has no id. Give every record one.")
    return text
