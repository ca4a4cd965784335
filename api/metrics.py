"""The service's state as Prometheus metrics."""

from collections import Counter
from collections.abc import Iterator
from typing import get_args

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from sqlalchemy import func, select
from sqlalchemy.orm import Session

from seepage.schemas.jobs import JobStatus
from store.database import Store
from store.jobs import ACTIVE
from store.presence import CPU_QUEUE, GPU_QUEUE, choose_queue, live_workers
from store.tables import JobRow, OutboxRow, now

BUCKETS = (1, 10, 60, 600, 3600, 21_600, 86_400)


class Metrics:
    def __init__(self, store: Store) -> None:
        self._store = store

    def collect(self) -> Iterator[Metric]:
        with self._store.read() as session:
            yield from self._queues(session)
            yield from _jobs(session)
            owed = session.scalar(select(func.count(OutboxRow.id)))
        yield GaugeMetricFamily("seepage_callbacks_owed", "Deliveries in the outbox.", owed)

    def _queues(self, session: Session) -> Iterator[Metric]:
        settings, depth, oldest = self._store.settings, Counter[str](), now()
        waiting = select(JobRow.wants_gpu, func.count(), func.min(JobRow.created_at)).where(JobRow.status == "queued")
        for wants_gpu, count, since in session.execute(waiting.group_by(JobRow.wants_gpu)).all():
            depth[choose_queue(session, settings, wants_gpu=wants_gpu)] += count
            oldest = min(oldest, since)
        workers = Counter(worker.queue for worker in live_workers(session, settings))
        for name, text, counts in (("queue_depth", "Jobs that wait.", depth), ("workers", "Live workers.", workers)):
            gauge = GaugeMetricFamily(f"seepage_{name}", text, labels=["queue"])
            for queue in (CPU_QUEUE, GPU_QUEUE):
                gauge.add_metric([queue], counts[queue])
            yield gauge
        yield GaugeMetricFamily(
            "seepage_queue_age_seconds", "Of the oldest waiting job.", (now() - oldest).total_seconds()
        )


def _jobs(session: Session) -> Iterator[Metric]:
    counts = dict(session.execute(select(JobRow.status, func.count()).group_by(JobRow.status)).all())
    yield GaugeMetricFamily("seepage_jobs_running", "Jobs that a worker holds.", counts.get("running", 0))
    ended = CounterMetricFamily("seepage_jobs_ended", "Jobs by how they ended.", labels=["status"])
    for status in sorted(set(get_args(JobStatus)) - set(ACTIVE)):
        ended.add_metric([status], counts.get(status, 0))
    yield ended

    sums = (func.coalesce(func.sum(column), 0) for column in (JobRow.failures, JobRow.losses, JobRow.seconds))
    within = (func.count().filter(JobRow.seconds <= bound) for bound in BUCKETS)
    crashes, losses, seconds, *timed = map(
        float, session.execute(select(*sums, *within, func.count(JobRow.seconds))).one()
    )
    yield CounterMetricFamily("seepage_attempts_crashed", "Attempts whose runner crashed.", crashes)
    yield CounterMetricFamily("seepage_attempts_lost", "Attempts lost with a worker, or to an outage.", losses)
    buckets = list(zip([*map(str, BUCKETS), "+Inf"], timed, strict=True))
    yield HistogramMetricFamily("seepage_job_seconds", "From a job's first start to its end.", buckets, seconds)
