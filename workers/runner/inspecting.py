"""What the runner does at registration: read a dataset whole, or probe a model."""

from contextlib import suppress

import numpy as np

from models_registry.data.opening import open_records
from models_registry.data.records import Batch
from models_registry.endpoints.journal import Journal
from models_registry.endpoints.target import EndpointTarget
from models_registry.examples import RECORDS, joined, typical_rows
from models_registry.feed import plan_feed
from models_registry.loading import load_target
from models_registry.preparing import prepare
from models_registry.probe import Proof, probe
from models_registry.target import Loading, NonClassifier, StoredAnswers, Target
from seepage.errors import Fault, InputError, blaming, explaining
from seepage.schemas.datasets import DatasetInfo
from seepage.schemas.models import ModelInfo
from workers.runner.protocol import DataSource, InspectDataset, InspectModel, ModelSource


def open_model(
    source: ModelSource,
    device: str,
    known: ModelInfo | DatasetInfo | None = None,
    journal: Journal | None = None,
) -> Target:
    """`known` tells an endpoint what it takes: its own registration, or else a sample of data."""
    if source.spec.endpoint is not None:
        assert source.relay is not None
        credentials = source.credentials
        return EndpointTarget(source.spec, source.relay, credentials.headers, credentials.query, known, journal)
    assert source.path is not None
    architecture = open_model(source.architecture, device) if source.architecture else None
    return load_target(source.path, Loading(source.spec, device, architecture))


def inspect_dataset(task: InspectDataset) -> DatasetInfo:
    with blaming("file"), explaining("The file cannot be read", "Save it again and upload the whole file."):
        return open_records(task.path, task.spec).describe()


def inspect_model(task: InspectModel) -> ModelInfo:
    spec, sample = task.source.spec, task.sample
    target = open_model(task.source, "cpu", sample.dataset.info if sample else None)
    if isinstance(target, NonClassifier):
        if task.predictions is not None:
            raise InputError(Fault("predictions", "They are for classifiers. Leave them out."))
        return target.describe()
    if isinstance(target, StoredAnswers) or sample is None:
        return probe(target, spec)

    info = sample.dataset.info
    with blaming("sample"):
        feed = plan_feed(target.inputs, spec.preprocessing, info, info)
    if feed.shape is not None:
        target.example_shape = feed.shape
    proof = None
    if task.predictions is not None:
        if len(task.predictions) > info.records:
            raise InputError(Fault("predictions", f"There are more than the sample's {info.records} records."))
        proof = Proof(prepare(_first(sample, len(task.predictions)), feed, target), task.predictions)
    if not target.remote:
        # Made-up records show the kind of output best, but some models work only on real ones.
        with suppress(InputError):
            return probe(target, spec, None, proof)
        return probe(target, spec, prepare(_first(sample, RECORDS), feed, target), proof)
    # An endpoint is sent no real record, though a table's cells must be ones that its model knows.
    tabular = feed.columns and target.inputs.kind != "text"
    trial = prepare(typical_rows(_first(sample, 1000), RECORDS), feed, target) if tabular else None
    return probe(target, spec, trial, proof)


def _first(sample: DataSource, count: int) -> Batch:
    """Opening a table reads all of it, so the sample is opened only where its records are needed."""
    with blaming("sample"):
        records = open_records(sample.path, sample.dataset.spec)
    return joined(list(records.batches(np.arange(min(count, len(records))), count)))
