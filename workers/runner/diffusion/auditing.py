"""Audit a diffusion model: extract, match, attack membership, and judge the two together."""

import time
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from attacks.arrays import Floats
from attacks.audit import Outcome, run_audit
from attacks.brief import Brief
from attacks.catalogue import Attack, planned
from attacks.concluding import conclude
from attacks.diffusion.errors import denoising_error
from attacks.diffusion.haul import Haul
from attacks.diffusion.matching import Pixels
from attacks.diffusion.options import PIXEL_SIGMA, ExtractionOptions
from attacks.grading.extraction import Extracted
from seepage.schemas.jobs import Tally
from seepage.schemas.reports import Controls, ExtractionResult, Reason
from workers.diffusion_planning import lacking_prompts
from workers.runner.diffusion.drawing import Sampler
from workers.runner.diffusion.galleries import Galleries
from workers.runner.diffusion.opened import Diffusion
from workers.runner.opening import Opener
from workers.runner.protocol import EXTRACTED_FILE
from workers.runner.references import AuditSignals

# A model that always predicts no noise has an error of 1. One that has learnt images is far below this.
MOST_ERROR = 0.6
# The values of an image in [-1, 1] may overshoot by this much after resampling.
OVERSHOOT = 0.25


@dataclass(frozen=True)
class Watchers:
    on_stage: Callable[[str], None]
    on_found: Callable[[str, Tally], None]


def help_extract(opener: Opener) -> None:
    diffusion = Diffusion(opener)
    prompts = Galleries(diffusion).prompts
    for attack, options in _extractions(opener):
        Sampler(diffusion, attack, options, prompts).help()


def audit_diffusion(opener: Opener, brief: Brief, watchers: Watchers) -> Outcome:
    """Extraction goes first, since a process that has taken gradients cannot safely fork."""
    diffusion = Diffusion(opener)
    galleries, hauls, extracted = Galleries(diffusion), {}, []
    datasets = [data.dataset for data in opener.sets]
    brief = brief.doubting(lacking_prompts(opener.task.request, diffusion.model.version, datasets))
    for attack, options in _extractions(opener):
        watchers.on_stage(attack.name)
        try:
            hauls[attack.name], result = _extract(diffusion, galleries, attack, options, watchers)
            extracted.append(Extracted(attack, result))
        except Exception as error:
            brief = brief.without(attack, error)
    if extracted and opener.task.embedding is None:
        reason = "Copies were matched pixel by pixel, also mirrored. Name an `embedding` to match cropped ones."
        brief = brief.omitting("cropped copies", reason)
    brief = brief.doubting(_doubts(diffusion, galleries, scored=len(extracted) < len(brief.attacks)))
    brief = replace(brief, extracted=extracted, classifies=False)
    if len(opener.sets) < 2:
        return Outcome(conclude(brief, [], {}, Controls(blind=[], fit=[], left_out=[])), {})
    outcome = run_audit(opener.selection, AuditSignals(opener), brief, watchers.on_stage)
    return replace(outcome, scores=outcome.scores | {name: _nearness(galleries, opener, hauls[name]) for name in hauls})


def _extractions(opener: Opener) -> Iterator[tuple[Attack, ExtractionOptions]]:
    for attack, options in map(planned, opener.task.plan.attacks):
        if isinstance(options, ExtractionOptions):
            yield attack, options


def _extract(
    diffusion: Diffusion, galleries: Galleries, attack: Attack, options: ExtractionOptions, watchers: Watchers
) -> tuple[Haul, ExtractionResult]:
    assert options.distance is not None
    sampler, haul = Sampler(diffusion, attack, options, galleries.prompts), Haul(galleries.search, options.distance)
    deadline, starts, calls, seconds = time.monotonic() + (options.seconds or np.inf), [], 0.0, 0.0
    for start, batch in sampler.batches(lambda: haul.candidates > 0 and time.monotonic() > deadline):
        haul.add(start, batch["image"])
        starts.append(start)
        calls, seconds = calls + batch["calls"].sum(), seconds + batch["seconds"].sum()
        watchers.on_found(attack.name, haul.tally())
        diffusion.model.on_answers(round(batch["calls"].sum()))
    base = Haul(galleries.search, options.distance) if diffusion.base and galleries.rows else None
    for start, batch in sampler.base_batches(starts) if base else ():
        assert base is not None
        base.add(start, batch["image"])
        diffusion.model.on_answers(round(batch["calls"].sum()))

    found, images = haul.outcome(base)
    result = ExtractionResult(
        **found,
        denoiser_calls=round(calls),
        asr=found["extracted"] / haul.candidates,
        efficiency=60 * found["extracted"] / seconds,
        access=attack.access,
        options=sampler.options.model_dump(mode="json", exclude_none=True),
        seconds=round(seconds, 3),
    )
    _save_images(attack.name, result, images, galleries)
    return haul, result


def _save_images(attack: str, result: ExtractionResult, images: dict[int, Pixels], galleries: Galleries) -> None:
    """Each source on the left of its copy."""
    sources = galleries.sources(np.array([image.row for image in result.images])) if result.images else {}
    files = {f"row-{it.row}": np.concatenate([sources[it.row], images[it.candidate]], axis=2) for it in result.images}
    files |= {f"candidate-{clique.candidate}": images[clique.candidate] for clique in result.cliques}
    if files:
        with zipfile.ZipFile(Path(EXTRACTED_FILE), "a") as archive:
            for name, pixels in files.items():
                with archive.open(f"{attack}/{name}.png", "w") as file:
                    Image.fromarray(pixels[:3].transpose(1, 2, 0) if len(pixels) >= 3 else pixels[0]).save(file, "PNG")


def _doubts(diffusion: Diffusion, galleries: Galleries, *, scored: bool) -> Iterator[Reason]:
    """Signs that the model was fed wrongly, which would hide a leak."""
    opener = diffusion.opener
    if (values := galleries.extremes) and opener.sets[0].dataset.info.kind == "array":
        floating = str(opener.sets[0].dataset.info.dtype).startswith("float")
        if floating and (min(values) >= 0 or max(map(abs, values)) > 1 + OVERSHOOT):
            message = f"The images run from {min(values):.3g} to {max(values):.3g}, and the model draws from -1 to 1."
            yield Reason(code="preprocessing", message=message, remedy="Save `x` as uint8, or scaled to [-1, 1].")
    if scored and len(opener.sets) == 2:
        errors = diffusion.errors(partial(denoising_error, sigma=PIXEL_SIGMA))[0]
        if not (error := errors[opener.selection.pool.member].mean()) < MOST_ERROR:
            message = f"The model hardly denoises its own training images: its error is {error:.2f}, where 1 is none."
            yield Reason(code="fit", message=message, remedy="Check its schedule, prediction type and preprocessing.")


def _nearness(galleries: Galleries, opener: Opener, haul: Haul) -> Floats:
    """For each record of the pool, minus the least L of the candidates that are nearest to it."""
    pool, scores = opener.selection.pool, np.full(len(opener.selection.pool), np.nan)
    for index, side in enumerate(side for side in haul.best if side != "compared"):
        by_row = np.full(len(opener.prints[index]), np.inf)
        by_row[galleries.rising[side]] = haul.best[side]
        scores[pool.source == index] = -by_row[pool.row[pool.source == index]]
    return np.where(np.isfinite(scores), scores, np.nan)
