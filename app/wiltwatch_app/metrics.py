"""Prometheus metrics. Job and queue gauges are read from the database, so one scrape covers all workers."""

import shutil
from collections.abc import Iterator
from enum import StrEnum

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector
from sqlalchemy import ColumnElement, func, select
from sqlalchemy.orm import InstrumentedAttribute, Session

from wiltwatch_app.context import AppContext
from wiltwatch_app.db.images import Image
from wiltwatch_app.db.jobs import Job, Status
from wiltwatch_app.db.tasks import Task
from wiltwatch_app.db.trees import IS_LIVE_TREE, Tree, TreeStatus
from wiltwatch_app.tasks import monitor, webhooks

DURATION_BUCKETS_S = (0.01, 0.05, 0.25, 1, 5, 30, 300)


class Metrics:
    def __init__(self, context: AppContext) -> None:
        self._registry = registry = CollectorRegistry()
        self._request_counter = Counter(
            "wiltwatch_http_requests", "Requests answered.", ("method", "route", "status"), registry=registry
        )
        self._duration_histogram = Histogram(
            "wiltwatch_http_request_duration_seconds",
            "From a request's headers to the end of its answer.",
            ("method", "route"),
            buckets=DURATION_BUCKETS_S,
            registry=registry,
        )
        ProcessCollector(registry=registry)
        registry.register(_StateCollector(context))

    def record_request(self, method: str, route: str, status: int, duration_s: float) -> None:
        self._request_counter.labels(method, route, status).inc()
        self._duration_histogram.labels(method, route).observe(duration_s)

    def render_exposition(self) -> bytes:
        return generate_latest(self._registry)


class _StateCollector(Collector):
    def __init__(self, context: AppContext) -> None:
        self._context = context

    def collect(self) -> Iterator[GaugeMetricFamily]:
        with self._context.database.open_read_session() as db:
            yield _build_status_gauge(db, "jobs", Job.status, Status)
            yield _build_status_gauge(db, "images", Image.status, Status)
            yield _build_status_gauge(db, "tasks", Task.status, Status)
            yield _build_status_gauge(db, "trees", Tree.status, TreeStatus, IS_LIVE_TREE)
            queue_state, configured_webhook = monitor.get_queue_state(db), webhooks.get_webhook(db)
        free_bytes = shutil.disk_usage(self._context.settings.data_dir).free
        for name, help_text, value in (
            ("oldest_task_wait_seconds", "The wait of the oldest due task.", queue_state.oldest_wait_s),
            (
                "workers",
                "Workers that have reported lately.",
                sum(worker.alive for worker in queue_state.workers),
            ),
            ("data_free_bytes", "Free space on the data folder's disk.", free_bytes),
            (
                "webhook_failing",
                "1 if the last delivery failed.",
                bool(configured_webhook and configured_webhook.last_error),
            ),
        ):
            yield GaugeMetricFamily(f"wiltwatch_{name}", help_text, value)


def _build_status_gauge(
    db: Session,
    name: str,
    column: InstrumentedAttribute[StrEnum],
    statuses: type[StrEnum],
    *where: ColumnElement[bool],
) -> GaugeMetricFamily:
    """Return a gauge of row counts by status, zeros included: an alert cannot compare an absent series."""
    counts = dict(db.execute(select(column, func.count()).where(*where).group_by(column)).all())
    gauge = GaugeMetricFamily(f"wiltwatch_{name}", f"{name.capitalize()} by status.", labels=["status"])
    for status in statuses:
        gauge.add_metric([status.value], counts.get(status, 0))
    return gauge
