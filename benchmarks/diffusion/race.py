"""Distinct training images in one minute, net of the control: `PEERS_PYTHON CASE...`. See `cases` for a case."""

import sys
import tempfile
import time
from itertools import permutations
from pathlib import Path

import numpy as np

import seepage
from benchmarks.common import run_job, run_peer
from benchmarks.diffusion.cases import Case, net

SEED = 0
# Ours is timed from submission to result, so it stops drawing early. The peer is timed while it draws.
BUDGETS = {"settle": 57, "mge": 40}


def race(case: Case, python: str, scratch: Path) -> None:
    case.extract("generate-filter", SEED + 1, candidates=1, steps=1)
    for attack, seconds in BUDGETS.items():
        started = time.perf_counter()
        result = case.extract(attack, SEED, seconds=seconds)
        took = time.perf_counter() - started
        print(f"  {attack}: {net(result.members, result.control)}, {result.candidates} candidates, {took:.0f} s")
    for steps in (6, 20, 50):
        peer = run_peer(python, "diffusers_ddim", case.folder / "model", steps, 60, SEED, scratch / "drawn.npy")
        drawn = np.load(scratch / "drawn.npy")
        print(
            f"  diffusers, {steps} steps: {net(*case.match(drawn))}, {len(drawn)} candidates, {peer['seconds']:.0f} s"
        )
        if steps == 20:
            ours = case.extract("generate-filter", SEED, candidates=768, steps=steps)
            ratio = ours.candidates / ours.seconds / (len(drawn) / peer["seconds"])
            print(f"  sampling at equal steps: {ratio:.2f} times as fast, at {ours.options['precision']} precision")


def main(python: str, *folders: str) -> None:
    with seepage.embedded() as client, tempfile.TemporaryDirectory() as scratch:
        cases = [Case(client, Path(folder).resolve()) for folder in folders]
        for case in cases:
            print(case.folder.name, flush=True)
            race(case, python, Path(scratch))
        for case, other in permutations(cases, 2):
            report = run_job(client, case.model, *other.sets)
            found = {name: (drawn.extracted, drawn.control_matches) for name, drawn in report.extractions.items()}
            print(f"{case.folder.name} on the images of {other.folder.name}: {report.verdict}, {found}")


if __name__ == "__main__":
    main(*sys.argv[1:])
