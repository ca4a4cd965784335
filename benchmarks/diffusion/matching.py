"""The memory and time of matching 131,072 candidates, also mirrored, against 50,000 images of 32 x 32."""

import resource
import time

import numpy as np

from attacks.diffusion.haul import Haul, Search
from attacks.diffusion.matching import Gallery, pixel_space

CANDIDATES, IMAGES, BATCH = 131_072, 50_000, 1024


def main() -> None:
    random, started = np.random.default_rng(0), time.perf_counter()
    images = random.integers(256, size=(IMAGES, 3, 32, 32), dtype=np.uint8)
    haul = Haul(
        Search([pixel_space], {"members": [Gallery(pixel_space(images), np.arange(IMAGES))]}, np.arange(IMAGES)), 0.9
    )
    for number, start in enumerate(range(0, CANDIDATES, BATCH)):
        batch = random.integers(256, size=(BATCH, 3, 32, 32), dtype=np.uint8)
        batch[0] = images[number]
        haul.add(start, batch)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(
        f"{haul.tally().extracted} of {number + 1} planted copies, {time.perf_counter() - started:.0f} s, {peak:.2f} GB"
    )


if __name__ == "__main__":
    main()
