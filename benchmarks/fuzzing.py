"""Fuzz the file readers at length: `CASES [SEED [1]]`. With the 1, the formats that other libraries parse."""

import sys
import tempfile
from pathlib import Path

from tests.support.fuzzing import fuzz

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        outcomes, faults = fuzz(Path(folder), *map(int, sys.argv[1:]))
    print(dict(outcomes), f"{len(faults)} crashed or hung")
