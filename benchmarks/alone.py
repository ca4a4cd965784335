"""`[DEVICE]` times the work of `attacks/` on `cpu` or `cuda`, on made-up records and with no service."""

import sys
import time
from collections.abc import Callable

import numpy as np
import torch

from attacks.catalogue import catalogue
from attacks.diffusion.matching import Gallery, pixel_space
from attacks.references.descent import train
from attacks.situation import Situation
from benchmarks import cifar
from seepage.schemas.recipes import Training
from tests.support import in_memory
from tests.support.diffusion import Memoriser, drawing, pictures

RECORDS = 1000
ATTACKS = ("quantile", "gradient-norm", "gradient-attribution", "white-box")


def timed(name: str, work: Callable[[], object]) -> None:
    """`work` must bring a result to the host, which waits for the device."""
    started = time.perf_counter()
    work()
    print(f"{name}: {time.perf_counter() - started:.2f} s", flush=True)


def main(device: str = "cpu") -> None:
    in_memory.DEVICE, images, model = device, pictures(2 * RECORDS, 0, 32), cifar.cnn(10).eval()
    x, y = (images / 255).astype(np.float32), np.arange(2 * RECORDS) % 10
    halves = np.arange(2 * RECORDS).reshape(2, -1)
    sets = [
        in_memory.record_set(role, x[rows], y[rows])
        for role, rows in zip(("member", "non_member"), halves, strict=True)
    ]
    for name, result in in_memory.audit(model, sets, ATTACKS)[0].results.items():
        print(f"{name}: {result.seconds:.2f} s", flush=True)

    network, corpus = in_memory.as_network(model), in_memory.as_corpus(x, y)
    recipe = Training(learning_rate=0.01, epochs=1, batch_size=64)
    timed("an epoch of 8 references", lambda: train([network] * 8, corpus, [*halves] * 4, recipe, 0)[-1].flattened())

    denoiser, settle = Memoriser(pictures(RECORDS, 0)).denoiser(device), catalogue()["settle"]
    options = settle.options().resolve(Situation("weights", frozenset(), (8, 8)))
    with torch.no_grad():
        timed("settle", lambda: settle.run(drawing(denoiser, RECORDS), options).cpu())
    timed("matching", lambda: Gallery(pixel_space(images), halves[0], device).match(pixel_space(images)))


if __name__ == "__main__":
    main(*sys.argv[1:])
