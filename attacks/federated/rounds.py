"""What an attacker can watch of a federated training."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from attacks.network import Network

Watched = Callable[[], tuple["Network", "Network"]]
"""Loads the weights before and after a round: as one client was sent and returned them, or the two aggregates."""


@dataclass(frozen=True)
class Run:
    aggregates: Mapping[int, Watched]
    """By round."""
    uploads: Mapping[str, Mapping[int, Watched]]
    """By client, and then by each round that it took part in."""


def spread_over(rounds: Sequence[int], most: int) -> list[int]:
    """Up to `most` of them, evenly spaced. The first shows most to attribution, and the last to other attacks."""
    count = min(most, len(rounds))
    return [rounds[-1 - step * (len(rounds) - 1) // max(count - 1, 1)] for step in reversed(range(count))]
