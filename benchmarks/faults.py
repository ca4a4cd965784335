"""1,000 jobs under 104 faults: `[SEED]`. It stops at the first job that is lost, ends twice or scores differently."""

import sys
import tempfile
import time
from pathlib import Path

from tests.support.faults import run_faults

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        started, seed = time.perf_counter(), int(sys.argv[1]) if sys.argv[1:] else 0
        counts = run_faults(Path(folder), kinds=50, projects=20, faults=104, seed=seed)
    print(dict(counts), f"{time.perf_counter() - started:.0f} s")
