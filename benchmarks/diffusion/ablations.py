"""MGE's ablations, as distinct training images net of the control: `CASE...`. See `cases` for a case."""

import sys
from pathlib import Path

import seepage
from benchmarks.diffusion.cases import Case, net
from benchmarks.lab import Table

SEEDS, CANDIDATES = (0, 1, 2), 64
BASELINES = {
    "DDIM, 25 steps": ("generate-filter", {"steps": 25}),
    "DDPM, 25 steps": ("generate-filter", {"steps": 25, "sampler": "ddpm"}),
    "settle": ("settle", {}),
    "mge": ("mge", {}),
    "mge, the paper's preset": ("mge", {"preset": "paper"}),
}
# Each is one change to the default without views, which costs a third as much.
CHANGES = {
    "no views": {},
    "1 view": {"views": 1},
    "4 views at full strength": {"views": 4, "view_strength": 1},
    "strength 0": {"strength": 0},
    "strength x 0.3": {"push": 0.3},
    "strength x 3": {"push": 3},
    "temperature 0.02": {"temperature": 0.02},
    "temperature 2": {"temperature": 2},
    "4 branches": {"branches": 4},
    "8 branches": {"branches": 8},
    "early window": {"guide_from": 0.96, "guide_until": 0.64},
    "late window": {"guide_from": 0.16, "guide_until": 0},
    "PIA as published": {"relative": False},
    "denoising loss": {"score": "denoising-loss"},
    "SecMI": {"score": "secmi"},
    "3-step estimate": {"estimate": 3},
    "de-duplication": {"repulsion": 0.3},
    "zeroth order, 4 directions": {"directions": 4},
}


def main(*folders: str) -> None:
    rows = BASELINES | {name: ("mge", {"views": 0} | change) for name, change in CHANGES.items()}
    with seepage.embedded() as client:
        for folder in map(Path, folders):
            table = Table(f"{folder.name}, {CANDIDATES} candidates")
            for name, (attack, options) in rows.items():
                for seed in SEEDS:
                    result = Case(client, folder).extract(attack, seed, candidates=CANDIDATES, **options)
                    table.add(name, net(result.members, result.control) | {"calls": result.denoiser_calls / CANDIDATES})
            table.show()


if __name__ == "__main__":
    main(*sys.argv[1:])
