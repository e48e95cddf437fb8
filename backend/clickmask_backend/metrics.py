"""The deployment's state in Prometheus's format."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.utils import floatToGoString

from clickmask.store.meters import BUCKET_SECONDS, Readings
from clickmask_backend.oversight import Oversight
from clickmask_backend.submissions import DEFECT_DESCRIPTIONS

_COUNTERS = {
    "clicks": ("Clicks and boxes, by how they ended.", "outcome", ("answered", "empty", "failed")),
    "annotation_defects": ("Submitted annotations with a prompt or an unlabeled mask.", "defect", DEFECT_DESCRIPTIONS),
    "embedding_lookups": ("Where clicks found their embeddings.", "found_in", ("memory", "redis", "worker")),
}
_HISTOGRAMS = {
    "click_seconds": "From a parsed request to its mask, with any wait for a worker or a draft.",
    "embed_seconds": "A worker's time for an image or a crop that was asked for by itself.",
}


@dataclass(frozen=True)
class Metrics:
    oversight: Oversight

    def render(self) -> bytes:
        return generate_latest(self)

    def collect(self) -> Iterator[Metric]:
        status, readings = self.oversight.status, self.oversight.readings
        yield GaugeMetricFamily(
            "clickmask_model_ready", "Whether this backend has its model.", not status.model_problem
        )
        yield GaugeMetricFamily("clickmask_redis_up", "Whether this backend reaches Redis.", not status.redis_problem)
        totals = {it.key: it.effort.total for it in self.oversight.projects}
        masks, clicks = ({key: getattr(total, name) for key, total in totals.items()} for name in ("masks", "clicks"))
        yield _by(CounterMetricFamily, "accepted_masks", "Submitted masks that a model drew.", "project", masks)
        yield _by(CounterMetricFamily, "accepted_mask_clicks", "The clicks that went into those.", "project", clicks)
        if readings:
            workers = {"embedding": sum(bool(it.device) for it in status.workers), "training": len(status.trainers)}
            yield _by(GaugeMetricFamily, "workers", "Workers that are ready.", "role", workers)
            yield _by(GaugeMetricFamily, "queued_jobs", "Jobs that wait for a worker.", "queue", status.queued)
            yield GaugeMetricFamily("clickmask_cache_bytes", "Embeddings in Redis.", status.cache_bytes)
            yield CounterMetricFamily("clickmask_failures", "Failures of any kind.", status.failure_count)
            yield from _measured(readings)


def _measured(readings: Readings) -> Iterator[Metric]:
    for name, (meaning, label, kinds) in _COUNTERS.items():
        yield _by(CounterMetricFamily, name, meaning, label, {kind: readings.count(name, kind) for kind in kinds})
    for name, meaning in _HISTOGRAMS.items():
        buckets = list(zip(map(floatToGoString, BUCKET_SECONDS), readings.buckets(name), strict=True))
        yield HistogramMetricFamily(f"clickmask_{name}", meaning, buckets, readings.seconds(name))


def _by(
    kind: type[CounterMetricFamily | GaugeMetricFamily], name: str, meaning: str, label: str, values: Mapping[str, int]
) -> Metric:
    family = kind(f"clickmask_{name}", meaning, labels=[label])
    for value_name, value in values.items():
        family.add_metric([value_name], value)
    return family
