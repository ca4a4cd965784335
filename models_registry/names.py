"""Matching labels, categories and column names however people spell them."""

import math
import re
import unicodedata
from collections.abc import Callable, Iterable
from contextlib import suppress

_WHOLE = re.compile(r"(-?\d+)\.0+")
# Compared in lower case, with spaces trimmed.
MISSING = frozenset({"", "?", "na", "n/a", "#n/a", "nan", "-nan", "null", "none", "<na>", "\\n"})


def as_text(value: object) -> str:
    """`1`, `1.0` and `" 1.0"` all give `"1"`."""
    text = (value.decode(errors="replace") if isinstance(value, bytes) else str(value)).strip()
    return whole[1] if (whole := _WHOLE.fullmatch(text)) else text


def as_number(text: str) -> float | None:
    """None for a word. `true` and `false` are 1 and 0."""
    with suppress(ValueError):
        if "_" not in text and math.isfinite(number := float(unicodedata.normalize("NFKC", text))):
            return number
    return {"true": 1.0, "false": 0.0}.get(text.strip().casefold())


def loose(value: object) -> str:
    """A key that ignores case, Unicode form, a closing full stop, a number's spelling and Hugging Face's `LABEL_`."""
    text = unicodedata.normalize("NFKC", as_text(value)).casefold().removesuffix(".").removeprefix("label_")
    number = as_number(text)
    return text if number is None or abs(number) >= 2**53 else as_text(number)


def column_key(name: str) -> str:
    return re.sub(r"[\s_.-]+", "_", unicodedata.normalize("NFKC", name).strip().casefold())


class Spellings:
    """Finds a value among known ones: as written, or else loosely where that is unambiguous."""

    def __init__(self, known: Iterable[object], key: Callable[[str], str] = loose) -> None:
        self._key = key
        self._exact: dict[str, int] = {}
        self._loose: dict[str, int | None] = {}
        for position, value in enumerate(map(as_text, known)):
            self._exact[value] = position
            self._loose[key(value)] = None if key(value) in self._loose else position

    def find(self, value: object) -> int | None:
        text = as_text(value)
        return self._exact[text] if text in self._exact else self._loose.get(self._key(text))
