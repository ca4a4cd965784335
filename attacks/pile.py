"""Collect a small result from each of many large batches."""

from collections.abc import Callable
from typing import Generic, TypeVar

Piece = TypeVar("Piece")


class Pile(Generic[Piece]):
    """Pieces are joined as they come. In a plain list each would pin the freed memory of its batch, for good."""

    def __init__(self, join: Callable[[list[Piece]], Piece]) -> None:
        self._join, self._pieces, self._count = join, list[Piece](), 0

    def __bool__(self) -> bool:
        return self._count > 0

    def append(self, piece: Piece) -> None:
        self._pieces.append(piece)
        self._count += 1
        # As a binary counter carries, so that each value is copied only a few times.
        if (carried := (self._count & -self._count).bit_length()) > 1:
            self._pieces[-carried:] = [self._join(self._pieces[-carried:])]

    def whole(self) -> Piece:
        return self._join(self._pieces)
