"""One trial on the diffusion model. No peer attacks membership in one, so diffusers' sampler is the baseline."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import seepage
from benchmarks.common import costing, run_job, run_peer
from benchmarks.comparison.figures import IMAGES, TPR, Row
from benchmarks.diffusion.cases import Case, net

# Ours stops drawing in time to end within half of the peer's seconds.
OUR_SECONDS, THEIR_SECONDS = 11, 30


def trial(client: seepage.Client, python: str, data: Path, seed: int) -> Iterator[Row]:
    case = Case(client, data / "memorising-ddpm")
    model, sets = case.model, case.sets
    case.extract("generate-filter", seed, candidates=1, steps=1)
    with costing() as cost:
        report = run_job(client, model, *sets, attacks=[{"name": "pia"}, {"name": "denoising-loss"}], seed=seed)
    for name, result in report.memberships.items():
        yield (
            f"Seepage, membership: {name} (weights)",
            {TPR: result.tpr_at_1pct_fpr.value, "AUC": result.auc.value} | cost,
        )
    with costing() as cost:
        result = case.extract("settle", seed, seconds=OUR_SECONDS)
    yield "Seepage, extraction: settle (weights)", {IMAGES: net(result.members, result.control)["L < 0.9"]} | cost
    for steps in (6, 20):
        with tempfile.NamedTemporaryFile(suffix=".npy") as drawn, costing("benchmarks.peers") as cost:
            peer = run_peer(python, "diffusers_ddim", case.folder / "model", steps, THEIR_SECONDS, seed, drawn.name)
            found = net(*case.match(np.load(drawn.name)))["L < 0.9"]
        yield f"diffusers: DDIM, {steps} steps", {IMAGES: found} | cost | {"seconds": peer["seconds"]}
