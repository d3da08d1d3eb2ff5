"""One log record for each attempt and, where OpenTelemetry is configured, one span.

Nothing here holds content: every value is a count, a constant, a name that the user gave or the
route's digest. With no consumer, an attempt costs two readings of the clock and a few checks.
"""

import logging
import os
import time
from functools import cache, lru_cache
from typing import Any

from sse_machine import Observation, Verdict
from sse_machine._dialects import find_dialect
from sse_machine._http.url import normalize_route
from sse_machine._types.spec import CallSpec
from sse_machine._validator.contract import compute_route_digest
from sse_machine._validator.verdict import get_total_input_tokens

from .observers import attempt_observers
from .record import sanitize_name

# This is not left to the first call, because a child that is forked while another thread is in the
# middle of an import hangs on that module's lock for ever.
try:
    from opentelemetry import metrics, trace

    _HAS_API = True
except Exception:  # it is absent or broken, and calls work without it
    _HAS_API = False

_log = logging.getLogger("sse_machine.calls")
_log.addHandler(logging.NullHandler())

_INFERENCE = "gen_ai.client.inference"
# Each token count's name in the GenAI conventions, and its field in `Usage`.
_USAGE_FIELDS = {
    "input_tokens": "input_tokens",
    "output_tokens": "output_tokens",
    "cache_read.input_tokens": "cached_tokens",
    "reasoning.output_tokens": "reasoning_tokens",
}
# Each field's label in a log message, and its attribute.
_MESSAGE_FIELDS = {
    "failure": "error.type",
    "cause": "sse_machine.cause",
    "rule": "sse_machine.observation.rule",
    "status": "sse_machine.observation.http_status",
    "upstream": "sse_machine.upstream",
    "model": "gen_ai.request.model",
    "attempt": "sse_machine.attempt",
    "retry": "sse_machine.will_retry",
    "capture": "sse_machine.capture",
}
_MAX_MESSAGE_MODEL_LENGTH = 40
_PLATFORMS = {"bedrock": "aws.bedrock", "vertex": "gcp.vertex_ai"}
# The buckets that the GenAI conventions advise. The SDK's own are meant for milliseconds.
_DURATION_BUCKETS = [0.01 * 2**power for power in range(14)]
_TOKEN_BUCKETS = [4**power for power in range(14)]


class _Instruments:
    def __init__(self) -> None:
        self.tracer = trace.get_tracer("sse_machine")
        meter = metrics.get_meter("sse_machine")

        def create_histogram(name: str, unit: str, buckets: list[Any]) -> metrics.Histogram:
            return meter.create_histogram(
                f"{_INFERENCE}.{name}", unit, explicit_bucket_boundaries_advisory=buckets
            )

        self.verdicts = meter.create_counter("sse_machine.verdicts", "{call}")
        self.duration = create_histogram("duration", "s", _DURATION_BUCKETS)
        self.time_to_first_chunk = create_histogram("time_to_first_chunk", "s", _DURATION_BUCKETS)
        self.token_histograms = {
            name: create_histogram(f"operation.{name}", "{token}", _TOKEN_BUCKETS)
            for name in ("input_tokens", "output_tokens")
        }
        self.token_counters = {
            name: meter.create_counter(f"{_INFERENCE}.usage.{name}", "{token}")
            for name in _USAGE_FIELDS
        }
        self._is_configured = _is_from_sdk(self.tracer) or _is_from_sdk(meter)

    def is_configured(self) -> bool:
        """Many libraries install the API. An SDK may be set up at any time, and then stays."""
        self._is_configured = (
            self._is_configured
            or _is_from_sdk(trace.get_tracer_provider())
            or _is_from_sdk(metrics.get_meter_provider())
        )
        return self._is_configured

    def record_usage(self, usage: dict[str, int], identity: dict[str, Any]) -> None:
        for name, count in usage.items():
            self.token_counters[name].add(count, identity | {"gen_ai.token.modality": "unknown"})
            if histogram := self.token_histograms.get(name):
                histogram.record(count, identity)


def _is_from_sdk(part: object) -> bool:
    """The API's own tracers, meters and providers are only proxies for those of an SDK."""
    return not type(part).__module__.startswith(("opentelemetry.trace", "opentelemetry.metrics"))


@cache
def _instruments() -> _Instruments | None:
    return _Instruments() if _HAS_API else None


def _get_configured_instruments() -> _Instruments | None:
    otel = _instruments()
    return otel if otel and otel.is_configured() else None


class CallTelemetry:
    """Measures one attempt, from its creation until `finish`."""

    def __init__(self, spec: CallSpec, attempt: int, upstream: str | None, observed: bool) -> None:
        self._spec, self._upstream, self._observed = spec, upstream, observed
        self._attempt = attempt
        self._otel = otel = _get_configured_instruments()
        self._started = time.perf_counter()
        if otel:
            kind, identity = trace.SpanKind.CLIENT, _build_identity_attributes(spec, upstream)
            values = identity["gen_ai.operation.name"], sanitize_name(spec.model)
            name = " ".join(filter(None, values))
            self._span = otel.tracer.start_span(name, kind=kind, attributes=identity)

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self._started

    def finish(
        self,
        verdict: Verdict,
        will_retry: bool,
        seconds_to_output: float | None,
        capture: str | None,
    ) -> None:
        for observer in attempt_observers:
            observer(self._spec, verdict, self._attempt, self._observed)
        otel, level = self._otel, logging.INFO if verdict.ok else logging.WARNING
        if not otel and not _log.isEnabledFor(level):
            return
        identity = _build_identity_attributes(self._spec, self._upstream)
        outcome = (
            _build_outcome_attributes(verdict) | identity
        )  # a reader of the log looks first for the failure
        attributes = outcome | _details(verdict)
        attributes |= {"sse_machine.attempt": self._attempt, "sse_machine.will_retry": will_retry}
        # The conventions count a response's tokens when it is created, and not when retrieved.
        usage = {} if self._spec.is_fetched else _get_token_counts(verdict)
        attributes |= {f"gen_ai.usage.{name}": count for name, count in usage.items()}
        if self._spec.streamed:
            attributes["gen_ai.request.stream"] = True
        else:
            seconds_to_output = None  # the conventions define it only for streams
        if seconds_to_output is not None:
            attributes["gen_ai.response.time_to_first_chunk"] = seconds_to_output
        attributes |= _drop_none(
            {"sse_machine.capture": capture, "sse_machine.observed": self._observed or None}
        )
        summary = f"{verdict.state}, but only observed" if self._observed else verdict.state
        _log_attempt(level, summary, attributes)
        if otel:
            self._span.set_attributes(attributes)
            if not verdict.ok:
                self._span.set_status(trace.StatusCode.ERROR, verdict.error)
            self._span.end()
            otel.verdicts.add(1, outcome)
            if not self._spec.is_fetched:  # retrieving a stored response runs no inference
                otel.duration.record(self.seconds, outcome)
                otel.record_usage(usage, identity)
                if seconds_to_output is not None:
                    otel.time_to_first_chunk.record(seconds_to_output, identity)


def log_unsent(spec: CallSpec, verdict: Verdict, attempt: int, upstream: str | None) -> None:
    """Log a call that ended while an attempt had yet to be sent. It has no span and no usage."""
    attributes = (
        _build_outcome_attributes(verdict)
        | _build_identity_attributes(spec, upstream)
        | {"sse_machine.attempt": attempt}
    )
    _log_attempt(logging.WARNING, f"{verdict.state} before it was sent", attributes)


def _log_attempt(level: int, summary: str, attributes: dict[str, Any]) -> None:
    """The message has the fields that a terminal has space for. The record has them all."""
    fields = {label: attributes.get(name) for label, name in _MESSAGE_FIELDS.items()}
    if (model := fields["model"]) and len(model) > _MAX_MESSAGE_MODEL_LENGTH:
        fields["model"] = f"...{model[3 - _MAX_MESSAGE_MODEL_LENGTH :]}"  # an ARN ends in the name
    if fields["status"] == 200:
        del fields["status"]
    if fields["retry"] is not None:
        fields["retry"] = "yes" if fields["retry"] else "no"
    if fields["capture"]:
        fields["capture"] = os.path.basename(fields["capture"])
    text = " ".join(f"{label}={value}" for label, value in fields.items() if value)
    extra = {"sse_machine": attributes, "sse_machine_summary": f"call {summary}"}
    _log.log(level, "call %s: %s", summary, text, extra=extra)


def flush_telemetry() -> None:
    """Export what OpenTelemetry still holds. Servers end by a signal, which runs no `atexit`."""
    for provider in (trace.get_tracer_provider(), metrics.get_meter_provider()) if _HAS_API else ():
        try:
            if hasattr(provider, "force_flush"):  # only an SDK's has it
                provider.force_flush()
        except Exception as error:  # an exporter's, which must not prevent the other flush
            _log.error("telemetry was not exported: %s", type(error).__name__)


def get_route_digest(spec: CallSpec) -> str:
    """The digest of a call's model and base URL, without userinfo or query."""
    return _compute_route_digest(spec.model or "", spec.base_url)


@lru_cache(maxsize=64)
def _compute_route_digest(model: str, base_url: str) -> str:
    return compute_route_digest(model, normalize_route(base_url))


def _build_identity_attributes(spec: CallSpec, upstream: str | None) -> dict[str, Any]:
    dialect = find_dialect(spec.dialect)
    attributes = {
        "gen_ai.operation.name": "fetch_response" if spec.is_fetched else dialect.operation,
        # The conventions name the provider by its API's format when no more is known.
        "gen_ai.provider.name": _PLATFORMS.get(spec.platform or "", dialect.provider),
        "gen_ai.request.model": sanitize_name(spec.model),
        "sse_machine.upstream": upstream,
        "sse_machine.dialect": spec.dialect,
        "sse_machine.route": get_route_digest(spec),
    }
    return _drop_none(attributes)


def _build_outcome_attributes(verdict: Verdict) -> dict[str, Any]:
    values = {
        "error.type": verdict.failure,
        "sse_machine.cause": verdict.cause,
        "sse_machine.state": verdict.state,
        "sse_machine.completion_basis": verdict.completion_basis,
    }
    return {key: str(value) for key, value in values.items() if value}


def _get_token_counts(verdict: Verdict) -> dict[str, int]:
    counts = {name: getattr(verdict.usage, field, None) for name, field in _USAGE_FIELDS.items()}
    # The conventions count cached input too, which Anthropic leaves out of its `input_tokens`.
    return _drop_none(counts | {"input_tokens": get_total_input_tokens(verdict)})


def _details(verdict: Verdict) -> dict[str, Any]:
    observed = Observation.sanitize(verdict.observation.to_dict()).to_dict()
    boundary = observed.pop("body_boundary") or {}
    details = {f"sse_machine.observation.{key}": value for key, value in observed.items()}
    details |= {f"sse_machine.observation.body_boundary.{k}": v for k, v in boundary.items()}
    if observed["finish_count"]:  # the class, since the reason itself is provider-supplied text
        details["gen_ai.response.finish_reasons"] = [observed["finish_class"]]
    return _drop_none(details)


def _drop_none(attributes: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in attributes.items() if value is not None}
