"""The one path from stored records to a model's log-probabilities."""

from collections.abc import Iterator

from attacks.arrays import Floats, Ints
from attacks.evidence import View
from models_registry.answers import to_log_probs
from models_registry.data.records import Records
from models_registry.feed import Feed
from models_registry.preparing import apply_view, prepare
from models_registry.target import Target
from seepage.schemas.models import OutputKind


def ask(
    target: Target,
    records: Records,
    feed: Feed,
    rows: Ints,
    kind: OutputKind,
    classes: list[str],
    view: View | None = None,
) -> Iterator[Floats]:
    """Log-probabilities for `rows`, a batch at a time."""
    raw = records.batches(rows, target.batch_size(feed.shape))
    batches = (apply_view(prepare(batch, feed, target), view, feed.picture) for batch in raw)
    return (to_log_probs(answer, kind, classes) for answer in target.answers(batches))
