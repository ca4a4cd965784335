"""Check that an audit's models and datasets fit together, and say what they offer to the attacks."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from attacks.situation import Need, Situation
from models_registry.classes import Classes, match_classes
from models_registry.feed import Feed, plan_feed, plan_pictures
from seepage.errors import Fault, InputError
from seepage.schemas.datasets import Dataset
from seepage.schemas.models import ModelVersion
from seepage.schemas.reports import Reason

# The share of an endpoint's query budget that is kept for checking that its model has not changed.
CANARY_SHARE = 0.1


@dataclass(frozen=True)
class Match:
    feeds: list[dict[str, Feed]]
    """For each version, by dataset name."""
    classes: list[Classes]
    """For each version."""
    situation: Situation
    objections: list[Reason]


def match(versions: Sequence[ModelVersion], datasets: Sequence[tuple[str, Dataset]]) -> Match:
    """`versions` go oldest first. Each dataset comes with the request's field that named it."""
    if versions[-1].info.diffusion:
        return _match_diffusion(versions[-1], datasets)
    first = datasets[0][1]
    labelled = all(dataset.info.labels for _, dataset in datasets)
    feeds, classes, faults = [], [], []
    for version in versions:
        try:
            planned, named = fit_version(version, datasets, "model")
            feeds.append(planned)
            classes.append(named)
        except InputError as error:
            faults += error.faults
    if not labelled and any(dataset.info.labels for _, dataset in datasets):
        remedy = "has no labels, but another dataset has. Add `y` or name its `label` column."
        faults += [Fault(field, f"'{data.name}' {remedy}") for field, data in datasets if not data.info.labels]
    if faults:
        raise InputError(*faults)

    latest, feed = versions[-1].info, feeds[-1][first.name]
    offered: dict[Need, bool] = {
        "true-labels": labelled,
        "images": feed.picture is not None and latest.inputs.kind != "key",
        "features": first.info.kind != "table" or bool(feed.columns),
        "updates": len(versions) > 1 and all(version.info.output != "labels" for version in versions),
        "chain": len(versions) > 1,
        "all-weights": all(map(has_weights, versions)),
        "rounds": latest.run is not None,
        "uploads": bool(latest.run and latest.run.clients),
    }
    situation = Situation(
        access="labels" if latest.output == "labels" else "weights" if has_weights(versions[-1]) else "scores",
        on_request={"chain": "There is one update, so it would repeat `update-ratio`."} if len(versions) == 2 else {},
        rounds=latest.run.rounds if latest.run else (),
        has=frozenset(need for need, present in offered.items() if present),
        image_size=(feed.picture.height, feed.picture.width) if feed.picture else None,
    )
    return Match(feeds, classes, situation, list(_objections(versions, feeds, situation)))


def _match_diffusion(version: ModelVersion, datasets: Sequence[tuple[str, Dataset]]) -> Match:
    info, objections = version.info, []
    assert info.diffusion is not None
    feeds, classes = fit_version(version, datasets, "model")
    remedy = "has no labels, and the model takes a class. Put the images in class folders, or add `y`."
    faults = [Fault(field, f"'{data.name}' {remedy}") for field, data in datasets if not data.info.labels]
    if faults and info.diffusion.conditioning == "class":
        raise InputError(*faults)
    size = list(filter(None, info.inputs.shape[1:]))
    resized = any(data.info.kind == "images" and (data.info.shape or [])[1:] != size for _, data in datasets)
    if resized and version.spec.preprocessing is None:
        message = f"{version.ref} declares no preprocessing, so images were resized and cropped at the centre."
        remedy = "Declare `preprocessing` as it was in training. `{}` confirms the default."
        objections.append(Reason(code="preprocessing", message=message, remedy=remedy))
    has: set[Need] = {"denoiser", "features", "both-sets"} if len(datasets) == 2 else {"denoiser"}
    situation = Situation(
        access="weights",
        has=frozenset(has),
        image_size=(size[0], size[1]),
        takes_prompts=info.diffusion.conditioning == "text",
        latent=info.diffusion.latent,
    )
    return Match([feeds], [classes], situation, objections)


def fit_version(
    version: ModelVersion, datasets: Sequence[tuple[str, Dataset]], named_by: str
) -> tuple[dict[str, Feed], Classes]:
    """How to feed it each dataset, and which of its outputs is which label."""
    labelled = all(dataset.info.labels for _, dataset in datasets)
    labels = [label for _, dataset in datasets if labelled for label in dataset.info.labels or ()]
    feeds, faults = {}, []
    for field, dataset in datasets:
        try:
            feeds[dataset.name] = feed_for(version, dataset, datasets[0][1])
        except InputError as error:
            faults.append(Fault(field, f"'{dataset.name}' does not fit {version.ref}. {error}"))
    try:
        classes = match_classes(version.info, labels)
    except InputError as error:
        faults.append(Fault(named_by, f"{version.ref}: {error}"))
    if faults:
        raise InputError(*faults)
    return feeds, classes


def has_weights(version: ModelVersion) -> bool:
    return version.info.differentiable and version.info.output != "labels"


def feed_for(version: ModelVersion, dataset: Dataset, first: Dataset) -> Feed:
    info = version.info
    if dataset.info.missing_values and not info.accepts_missing:
        raise InputError(
            f"It has {dataset.info.missing_values:,} missing values (NaN), which the model does not accept. "
            "Fill them in as they were for training."
        )
    if info.format == "predictions" and "id" not in dataset.info.roles:
        raise InputError("Saved predictions are found by id. Give the dataset an `id` column or array.")
    return (plan_pictures if info.diffusion else plan_feed)(
        info.inputs, version.spec.preprocessing, dataset.info, first.info
    )


def _objections(
    versions: Sequence[ModelVersion], feeds: Sequence[dict[str, Feed]], situation: Situation
) -> Iterator[Reason]:
    for version, planned in zip(versions, feeds, strict=True):
        decodes_images = any(feed.preprocessing for feed in planned.values())
        if decodes_images and version.spec.preprocessing is None and not version.info.verified:
            yield Reason(
                code="preprocessing",
                message=f"{version.ref} declares no preprocessing, so images were only resized and scaled to "
                "[0, 1]. Other preprocessing in training would hide a leak.",
                remedy="Declare `preprocessing` on the model version. `{}` confirms the default.",
            )
    if "features" not in situation.has:
        yield Reason(
            code="blind-baseline",
            message="The datasets hold no features, so nothing shows that members and non-members are alike.",
            remedy="Include the records' feature columns, or waive this in the policy.",
        )
    if len(versions) > 1 and not {"updates", "true-labels"} <= situation.has:
        yield Reason(
            code="required",
            message="The updates could not be audited.",
            remedy="They need true labels, and scores from every version.",
        )
