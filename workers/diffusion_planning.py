"""The plan of a diffusion model's audit. Its `queries` are calls of the denoiser."""

from collections.abc import Iterator, Sequence

from attacks.catalogue import planned
from attacks.diffusion.options import ExtractionOptions
from attacks.grading.assurance import too_few_candidates
from attacks.planning import choose_attacks, foreseen_objections
from models_registry.matching import match
from seepage.errors import Fault, InputError
from seepage.schemas.datasets import Dataset
from seepage.schemas.jobs import JobRequest, Plan
from seepage.schemas.models import ModelVersion
from seepage.schemas.policies import Policy
from seepage.schemas.reports import Reason
from workers.offers import Aids
from workers.planning import PlannedData, obstacles_among, refuse_repeats

# Enough to bound the TPR at 1% FPR. Matching always reads the whole of both sets.
DEFAULT_RECORDS = 2500


def plan_diffusion(
    request: JobRequest, policy: Policy, versions: Sequence[ModelVersion], sets: Sequence[PlannedData], aids: Aids
) -> Plan:
    model = versions[-1]
    assert model.info.diffusion is not None
    if faults := list(_faults(request, model, aids)):
        raise InputError(*faults)
    refuse_repeats(request, versions, sets)
    matched = match(versions, [(data.field, data.dataset) for data in sets])
    limit = request.max_records or DEFAULT_RECORDS
    attacks, skipped = choose_attacks(request.attacks, matched.situation, policy)

    calls, candidates, each = 0.0, 0, max(model.info.seconds_per_record, 1e-6)
    for _, options in map(planned, attacks):
        if isinstance(options, ExtractionOptions):
            cost = options.calls * (1 if options.guidance == 1 else 2)
            drawn = min(options.candidates or 1, (options.seconds or float("inf")) / each / cost)
            calls, candidates = calls + drawn * cost, candidates + int(drawn)
        else:
            calls += options.extra_queries(sum(data.sampled(limit) for data in sets))
    calls *= 2 if aids.base or model.info.diffusion.adapted else 1

    sizes = {data.role: float(data.independent(limit)) for data in sets if data.role}
    objections = [
        *matched.objections,
        *lacking_prompts(request, model, [data.dataset for data in sets]),
        *foreseen_objections(attacks, sizes, policy),
        *(too_few_candidates(candidates, policy) if candidates else ()),
    ]
    obstacles = obstacles_among(objections, policy)
    if len(sets) < 2:
        obstacles.append("Matches need a control. Name both `members` and `non_members`.")
    return Plan(
        attacks=attacks,
        skipped=skipped,
        sets=[data.planned(limit) for data in sets],
        max_records=limit,
        queries=max(round(calls), 1),
        estimated_seconds=round(calls * each, 1),
        transfers=[],
        pass_reachable=not obstacles,
        obstacles=obstacles,
    )


def lacking_prompts(request: JobRequest, model: ModelVersion, datasets: Sequence[Dataset]) -> Iterator[Reason]:
    captioned = [("text" in dataset.info.roles) for dataset in datasets]
    takes_prompts = model.info.diffusion and model.info.diffusion.conditioning == "text"
    if takes_prompts and not request.prompts and not all(captioned or [False]):
        yield Reason(
            code="preprocessing",
            message="The model was given the empty prompt. It gives far more away under those that it was trained on.",
            remedy="Add captions to both datasets, or give `prompts`.",
        )


def _faults(request: JobRequest, model: ModelVersion, aids: Aids) -> Iterator[Fault]:
    for name in ("updates", "recipe", "references", "snapshot"):
        if getattr(request, name):
            remedy = "To audit a fine-tuning, name what it started from as `base`, and its images as `members`."
            yield Fault(name, f"It does not apply to a diffusion model. {remedy}")
    kind, base = model.info.diffusion, aids.base
    assert kind is not None
    if request.prompts and kind.conditioning != "text":
        yield Fault("prompts", "The model takes no text. Leave them out.")
    if request.non_members and not request.members:
        yield Fault("members", "Non-members are the control for them. Give both, or neither to search for cliques.")
    if aids.embedding and (aids.embedding.info.output, aids.embedding.info.inputs.kind) != ("embeddings", "image"):
        yield Fault("embedding", "It must be a DINOv2 encoder, such as facebook/dinov2-small.")
    if base is None:
        return
    theirs = base.info.diffusion
    alike = theirs and (theirs.latent, theirs.conditioning) == (kind.latent, kind.conditioning)
    if not alike or (base.info.inputs, base.info.class_count) != (model.info.inputs, model.info.class_count):
        yield Fault("base", "It must be a diffusion model of the same kind and image size.")
    elif base.sha256 == model.sha256:
        yield Fault("base", "It is the audited model itself. Name the model that training started from.")
