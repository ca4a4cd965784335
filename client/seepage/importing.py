"""Start-up time is mostly imports, and a fifth of theirs is the garbage collector's."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def importing() -> Iterator[None]:
    """What the block makes is never looked at by the collector, which in a forked child would copy its pages too."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
