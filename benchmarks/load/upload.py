"""What a 5 GB upload adds to the API's memory."""

import re
import tempfile
import zipfile
from pathlib import Path

import numpy as np
from numpy.lib import format as npy

from benchmarks.common import seconds
from tests.support.deployments import composed

BLOCKS, BLOCK = 50, np.zeros((25_000, 1000), dtype=np.float32)


def megabytes(pid: int, field: str) -> float:
    return int(re.search(rf"{field}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1000


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch, composed(folder := Path(scratch), worker=False) as deployment:
        with zipfile.ZipFile(folder / "large.npz", "w") as archive, archive.open("x.npy", "w", force_zip64=True) as x:
            npy.write_array_header_1_0(
                x, {"descr": "<f4", "fortran_order": False, "shape": (BLOCKS * len(BLOCK), 1000)}
            )
            for _ in range(BLOCKS):
                x.write(BLOCK.data)
        before = megabytes(deployment.process.pid, "VmRSS")
        took = seconds(deployment.client().register_dataset, folder / "large.npz")
        added = megabytes(deployment.process.pid, "VmHWM") - before
        size = (folder / "large.npz").stat().st_size / 1e9
        print(f"{size:.1f} GB in {took:.0f} s adds {added:.0f} MB to {before:.0f} MB")


if __name__ == "__main__":
    main()
