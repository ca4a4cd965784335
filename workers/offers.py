"""What a job's recipe, base model and named references offer to its attacks."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches

from attacks.references.views import usual_queries
from attacks.situation import Need, Situation
from models_registry.boosting import PARAMETERS
from models_registry.matching import feed_for, fit_version, has_weights
from seepage.errors import Fault, InputError, listing
from seepage.schemas.datasets import Dataset
from seepage.schemas.jobs import JobRequest
from seepage.schemas.models import ModelVersion
from seepage.schemas.recipes import Augmentation, BoosterRecipe, NetworkRecipe

# Above this many records, a default audit trains half as many references.
MANY_RECORDS = 20_000
NamedDatasets = Sequence[tuple[str, Dataset]]


@dataclass(frozen=True)
class Aids:
    base: ModelVersion | None
    references: Sequence[tuple[ModelVersion, Dataset]]
    embedding: ModelVersion | None
    earlier: Dataset | None


def continues_oldest(request: JobRequest, versions: Sequence[ModelVersion]) -> bool:
    """Whether a reference is the oldest version, updated: what can be done without the earlier training set."""
    recipe = request.recipe
    return (
        isinstance(recipe, NetworkRecipe)
        and (request.members, recipe.records) == (None, None)
        and (recipe.update is not None and recipe.update.strategy == "sgd-new")
        and request.updates[0].added is not None
        and has_weights(versions[0])
    )


def with_references(
    situation: Situation,
    request: JobRequest,
    versions: Sequence[ModelVersion],
    datasets: NamedDatasets,
    aids: Aids,
    limit: int,
) -> Situation:
    recipe, model = request.recipe, versions[-1]
    if faults := [*_recipe_faults(request, model, situation, aids), *_reference_faults(model, datasets, aids)]:
        raise InputError(*faults)
    network = recipe if isinstance(recipe, NetworkRecipe) else None
    refits = model.info.refittable and model.info.output != "labels"
    trains = refits or (network is not None and has_weights(model))
    sized = bool(request.members or (network and network.records)) or continues_oldest(request, versions)
    offered: dict[Need, bool] = {
        "references": trains or bool(aids.references),
        "rehearsal": trains and sized and (refits or bool(network and network.update)),
        "federation": trains and bool(request.members and network and network.federation),
    }
    has = situation.has | {need for need, present in offered.items() if present}
    stored = any(version.info.inputs.kind == "key" for version, _ in aids.references)

    declined: dict[Need, str] = {}
    if not sized:
        reason = "The job names no `members`, so references could not be trained as the model was."
        declined = {"references": reason, "rehearsal": reason}
    elif recipe is None and datasets[0][1].info.records > limit:
        reason = "Only a sample of the training set is audited, so references would be unlike the model."
        declined = {"references": reason, "rehearsal": reason}
    if aids.references:
        declined.pop("references", None)
    records = sum(min(dataset.info.records, limit) for _, dataset in datasets)
    return replace(
        situation,
        coverage=min(limit / datasets[0][1].info.records, 1) if request.members else 0,
        has=has,
        on_request={**situation.on_request, **declined},
        named_references=len(aids.references),
        usual_references=situation.usual_references // (2 if records > MANY_RECORDS else 1),
        usual_queries=usual_queries(network.augmentation) if network and not stored else 1,
        usual_earlier_records=0
        if network and network.update and network.update.strategy == "sgd-new"
        else situation.usual_earlier_records,
    )


def _recipe_faults(request: JobRequest, model: ModelVersion, situation: Situation, aids: Aids) -> Iterator[Fault]:
    recipe, kind = request.recipe, model.info.format
    if aids.base is not None and not (has_weights(aids.base) and has_weights(model)):
        yield Fault("base", "It and the model must both be torch or Hugging Face networks.")
    if isinstance(recipe, NetworkRecipe):
        if not (has_weights(model) or aids.references):
            own = "is trained again from its own settings" if model.info.refittable else "cannot be trained here"
            message = (
                f"A model of the format '{kind}' {own}. Leave the recipe out, or name `references` that you trained."
            )
            yield Fault("recipe", message)
        stages = filter(None, (recipe, recipe.update))
        if "images" not in situation.has and any(stage.augmentation != Augmentation() for stage in stages):
            yield Fault("recipe.augmentation", "The records are not images. Leave it out, or keep their image shape.")
    elif isinstance(recipe, BoosterRecipe) and kind not in PARAMETERS:
        yield Fault("recipe.parameters", f"They are for XGBoost's and LightGBM's own files, and the model is '{kind}'.")
    elif isinstance(recipe, BoosterRecipe):
        for name in sorted(recipe.parameters.keys() - set(PARAMETERS[kind])):
            known = get_close_matches(name, PARAMETERS[kind], 1, 0.8) or PARAMETERS[kind]
            yield Fault(f"recipe.parameters.{name}", f"It cannot be set. Use {listing(known, 60)}.")


def _reference_faults(model: ModelVersion, datasets: NamedDatasets, aids: Aids) -> Iterator[Fault]:
    trained_on = [("updates.0.previous_members", aids.earlier)] if aids.earlier else []
    for index, (version, members) in enumerate(aids.references):
        field = f"references.{index}"
        if version.spec.endpoint or version.info.output not in ("logits", "probabilities"):
            yield Fault(f"{field}.model", "A reference must be a file or saved predictions, and give scores.")
        elif version.sha256 == model.sha256:
            yield Fault(f"{field}.model", "It is the audited model itself. Train a reference on other records.")
        try:
            fit_version(version, [(f"{field}.model", dataset) for _, dataset in datasets], f"{field}.model")
        except InputError as error:
            yield error.faults[0]
        trained_on.append((f"{field}.members", members))
    for field, members in trained_on:
        try:
            feed_for(model, members, datasets[0][1])
        except InputError as error:
            yield Fault(field, f"'{members.name}' does not fit {model.ref}. {error}")
