"""The proxy's Prometheus metrics. Every label is a constant, an upstream's name or a model's.

With `PROMETHEUS_MULTIPROC_DIR` set, each process keeps its counts in that directory, and any of
them serves a scrape with the sum.
"""

import os
from contextlib import suppress

lazy from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest
lazy from prometheus_client.multiprocess import MultiProcessCollector

from sse_machine import Verdict
from sse_machine._extras import require_extra
from sse_machine._proxy.admission import ModelLabels
from sse_machine._types.spec import CallSpec
from sse_machine._validator.verdict import get_total_input_tokens

from .._records.record import MAX_TOKEN_COUNT, sanitize_name

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
DIRECTORY_VARIABLE = "PROMETHEUS_MULTIPROC_DIR"
_DURATION_BUCKETS = (0.1, 0.25, 0.5, 1, 2.5, 5, 10, 20, 40, 80, 160, 320, 640)


class Metrics:
    """A count is lost if its file cannot be opened or grown, since it must not fail a response."""

    def __init__(self) -> None:
        require_extra("proxy", "prometheus_client")
        self._registry = registry = CollectorRegistry()
        self._models = ModelLabels()
        self._verdicts = Counter(
            "sse_machine_verdicts",
            "Attempts, by how they ended.",
            ("upstream", "model", "state", "failure"),
            registry=registry,
        )
        self._seconds = Histogram(
            "sse_machine_attempt_duration_seconds",
            "The time from an attempt's start to its verdict.",
            ("upstream", "model"),
            buckets=_DURATION_BUCKETS,
            registry=registry,
        )
        self._tokens = Counter(
            "sse_machine_tokens",
            "Tokens that the upstream counted, those of rejected attempts too.",
            ("upstream", "model", "type"),
            registry=registry,
        )
        self._refusals = Counter(
            "sse_machine_refusals",
            "Requests that the proxy itself refused, by the code of its error.",
            ("upstream", "code"),
            registry=registry,
        )
        self.in_flight = Gauge(
            "sse_machine_calls_in_flight",
            "Model calls in progress.",
            ("upstream",),
            multiprocess_mode="livesum",
            registry=registry,
        )
        self.observing = Gauge(
            "sse_machine_observing",
            "1 if the upstream is only observed, so that rejected responses are forwarded.",
            ("upstream",),
            multiprocess_mode="livemax",
            registry=registry,
        )

    def count_attempt(
        self, upstream: str, spec: CallSpec, verdict: Verdict, seconds: float
    ) -> None:
        model = self._models.label(upstream, sanitize_name(spec.model) or "", verdict.ok)
        with suppress(OSError):
            self._verdicts.labels(upstream, model, verdict.state, verdict.failure or "").inc()
            self._seconds.labels(upstream, model).observe(seconds)
            output = verdict.usage.output_tokens if verdict.usage else None
            for kind, count in (("input", get_total_input_tokens(verdict)), ("output", output)):
                if count and count > 0:
                    self._tokens.labels(upstream, model, kind).inc(min(count, MAX_TOKEN_COUNT))

    def count_refusal(self, upstream: str, code: str) -> None:
        with suppress(OSError):
            self._refusals.labels(upstream, code).inc()

    def render(self) -> bytes:
        registry = self._registry
        if os.environ.get(DIRECTORY_VARIABLE):
            MultiProcessCollector(registry := CollectorRegistry())  # type: ignore[no-untyped-call]
        return generate_latest(registry)
