import json
import logging
from functools import cache

import httpx
import pytest
from opentelemetry import metrics, trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from io_bindings import Client, Ledger
from io_bindings._log_format import create_formatter
from io_bindings._records import telemetry as _telemetry
from io_bindings.guard import guard
from io_bindings.testing import Provider
from sse_machine import Request, Timeouts
from sse_machine.testing import Answer, Turn
from tests.drivers import DRIVERS
from tests.support import ALL_DIALECTS, ANSWER, BODY, DONE, SECRET, chunk, data


@pytest.fixture
def otel(monkeypatch):
    """OpenTelemetry's own global providers can be set only once, so they are left alone."""
    spans, counts, tracers = InMemorySpanExporter(), InMemoryMetricReader(), TracerProvider()
    tracers.add_span_processor(SimpleSpanProcessor(spans))
    monkeypatch.setattr(trace, "get_tracer", tracers.get_tracer)
    monkeypatch.setattr(metrics, "get_meter", MeterProvider([counts]).get_meter)
    _telemetry._instruments.cache_clear()
    yield spans.get_finished_spans, counts.get_metrics_data
    _telemetry._instruments.cache_clear()


def test_a_call_makes_one_span_one_count_and_one_log_record(driver, otel, caplog):
    caplog.set_level(logging.INFO, "sse_machine.calls")
    with Provider(Turn(ANSWER, delay=0.05), Turn(ANSWER, marker=False)) as provider:
        driver.call(provider), driver.call(provider)
    complete, truncated = otel[0]()
    assert (complete.name, complete.kind.name, complete.status.is_ok) == ("chat m", "CLIENT", True)
    assert complete.attributes["gen_ai.usage.input_tokens"] == 12
    assert complete.attributes["gen_ai.response.time_to_first_chunk"] >= 0.05
    assert (truncated.attributes["error.type"], truncated.status.is_ok) == (
        "missing_end_marker",
        False,
    )
    assert truncated.attributes["sse_machine.observation.body_boundary.framing_class"] == "chunked"
    assert "127.0.0.1" not in complete.to_json()

    points = made_metrics(otel)["sse_machine.verdicts"].data.data_points
    counted = {point.attributes["sse_machine.state"]: point.value for point in points}
    assert counted == {"released": 1, "rejected": 1}
    assert [record.levelname for record in caplog.records] == ["INFO", "WARNING"]
    assert json.dumps(caplog.records[1].sse_machine, sort_keys=True) == json.dumps(
        dict(truncated.attributes), sort_keys=True
    )


def made_metrics(otel):
    return {each.name: each for each in otel[1]().resource_metrics[0].scope_metrics[0].metrics}


def test_each_attempt_has_a_span_and_a_log_record(otel, caplog):
    caplog.set_level(logging.INFO, "sse_machine.calls")
    with Provider(Turn(status=503, headers={"retry-after-ms": "1"}), ANSWER) as provider:
        DRIVERS["sync"].call(provider, retries=3)
    for attributes in (
        [span.attributes for span in otel[0]()],
        [r.sse_machine for r in caplog.records],
    ):
        seen = [
            (each["sse_machine.attempt"], each["sse_machine.will_retry"]) for each in attributes
        ]
        assert seen == [(1, True), (2, False)]


def test_anthropics_cached_tokens_count_as_input(otel):
    usage = {"input_tokens": 3, "cache_read_input_tokens": 40, "cache_creation_input_tokens": 500}
    start = data({"type": "message_start", "message": {"content": [], "usage": usage}})
    with Provider(Turn(start + data({"type": "message_stop"}))) as provider:
        verdict = DRIVERS["sync"].call(provider, dialect="messages")
    [span] = otel[0]()
    assert (verdict.usage.input_tokens, span.attributes["gen_ai.usage.input_tokens"]) == (3, 543)
    assert span.attributes["gen_ai.provider.name"] == "anthropic"
    points = {
        name.removeprefix("gen_ai.client.inference."): metric.data.data_points[0]
        for name, metric in made_metrics(otel).items()
    }
    assert points["operation.input_tokens"].sum == points["usage.input_tokens"].value == 543
    assert points["usage.cache_read.input_tokens"].value == 40
    assert points["usage.input_tokens"].attributes["gen_ai.token.modality"] == "unknown"


def test_a_retrieved_response_is_not_counted_as_inference(otel):
    turn = Turn(ANSWER, whole=True)
    with Provider(turn) as provider, guard(httpx.Client(trust_env=False)) as http:
        http.get(f"{provider.base_url}/responses/resp_1")
    [span] = otel[0]()
    assert (span.name, span.attributes["sse_machine.state"]) == ("fetch_response", "released")
    assert "gen_ai.usage.input_tokens" not in span.attributes
    assert list(made_metrics(otel)) == ["sse_machine.verdicts"]


@pytest.mark.parametrize("streamed", [True, False])
@pytest.mark.parametrize("dialect", ALL_DIALECTS)
def test_a_span_has_the_model_and_the_usage_in_every_dialect(otel, dialect, streamed):
    with Provider(Turn(ANSWER, whole=not streamed)) as provider:
        DRIVERS["sync"].call(provider, {}, dialect=dialect, model="m", call={"streamed": streamed})
    [span] = otel[0]()
    counts = [span.attributes[f"gen_ai.usage.{kind}_tokens"] for kind in ("input", "output")]
    operation = "generate_content" if dialect in ("gemini", "interactions") else "chat"
    assert (span.name, span.attributes["sse_machine.dialect"]) == (f"{operation} m", dialect)
    assert span.attributes["gen_ai.operation.name"] == operation
    assert counts == [12, 5] and span.attributes.get("gen_ai.request.stream", False) is streamed
    assert ("gen_ai.response.time_to_first_chunk" in span.attributes) is streamed
    assert ("gen_ai.client.inference.time_to_first_chunk" in made_metrics(otel)) is streamed


def test_the_histograms_have_the_conventions_buckets(otel, provider):
    DRIVERS["sync"].call(provider)
    seconds, tokens = (
        made_metrics(otel)[f"gen_ai.client.inference.{name}"].data.data_points[0].explicit_bounds
        for name in ("duration", "operation.output_tokens")
    )
    assert (len(seconds), seconds[:3], seconds[-1]) == (14, (0.01, 0.02, 0.04), 81.92)
    assert (len(tokens), tokens[:3], tokens[-1]) == (14, (1, 4, 16), 67108864)


def test_nothing_is_gathered_until_an_sdk_is_set_up(monkeypatch, provider):
    gathered, details = [], _telemetry._details
    monkeypatch.setattr(_telemetry, "_details", lambda one: gathered.append(one) or details(one))
    monkeypatch.setattr(_telemetry, "_instruments", cache(_telemetry._Instruments))
    monkeypatch.setattr(trace, "get_tracer", lambda name: trace.ProxyTracer(name))
    monkeypatch.setattr(trace, "get_tracer_provider", trace.ProxyTracerProvider)
    DRIVERS["sync"].call(provider)
    assert not gathered
    monkeypatch.setattr(trace, "get_tracer_provider", TracerProvider)
    assert [DRIVERS["sync"].call(provider)] == gathered


@pytest.mark.parametrize(
    ("store", "dialect"),
    [*(("sqlite", dialect) for dialect in ALL_DIALECTS), ("postgresql", "chat")],
    indirect=["store"],
)
def test_no_content_reaches_a_ledger_an_export_a_log_or_a_span(dialect, store, otel, caplog, cli):
    caplog.set_level(logging.DEBUG)
    answer = Answer(SECRET, thinking=SECRET, tool_calls=[(SECRET, {SECRET: SECRET})], piece_size=99)
    error = {"error": {"message": SECRET, "code": SECRET}}
    turns = [
        Turn(answer, headers={"x-request-id": SECRET}),
        Turn(answer, marker=False),
        Turn(data(error)),
        Turn(json.dumps(error).encode(), status=401),
        Turn(chunk(finish_reason=SECRET) + DONE),
        Turn(f"data: {SECRET}\n\n".encode()),
    ]
    body = {**BODY, "messages": [SECRET]}
    with Provider(*turns, tls=True) as provider, Ledger(store.location) as ledger:
        options = {"api_key": SECRET, "headers": {"x-a": SECRET}, "dialect": dialect}
        options |= {"ssl_context": provider.ssl_context, "ledger": ledger}
        url = f"{provider.base_url}?key={SECRET}"
        verdicts = [DRIVERS["sync"].call(url, body, **options) for _ in turns]
        stored = store.contents().decode("latin-1")
    assert SECRET in verdicts[0].text and len(otel[0]()) == len(turns)
    export = cli("ledger", "export", "--ledger", store.location, "--output", "-").stdout
    assert len(json.loads(export)) == len(turns)
    spans = "".join(span.to_json() for span in otel[0]())
    assert SECRET not in stored + export + caplog.text + spans + otel[1]().to_json()


@pytest.mark.parametrize(
    ("dialect", "platform", "name"),
    [
        ("messages", "bedrock", "aws.bedrock"),
        ("messages", "vertex", "gcp.vertex_ai"),
        ("cohere", None, "cohere"),
    ],
)
def test_a_span_names_the_cloud_that_serves_the_model(otel, dialect, platform, name):
    with Provider(ANSWER) as provider:
        options = {"dialect": dialect, "model": "m", "platform": platform}
        DRIVERS["sync"].call(provider, {}, **options)
        request = Request.streaming(provider.base_url, {}, **options)
        with guard(httpx.Client(trust_env=False)) as http:
            http.post(request.url, content=request.content)
    assert [span.attributes["gen_ai.provider.name"] for span in otel[0]()] == [name, name]


def test_a_log_message_is_short_and_the_json_line_has_every_attribute(caplog):
    overloaded = Turn(status=503, headers={"retry-after-ms": "1"})
    with Provider(overloaded, Turn(ANSWER, marker=False)) as provider:
        DRIVERS["sync"].call(provider, retries=1)
    first, second = caplog.records
    first_rule, second_rule = (
        each.sse_machine["sse_machine.observation.rule"] for each in caplog.records
    )
    assert first.getMessage() == (
        f"call rejected: failure=http_status rule={first_rule} status=503 model=m "
        "attempt=1 retry=yes"
    )
    assert second.getMessage() == (
        f"call rejected: failure=missing_end_marker rule={second_rule} model=m attempt=2 retry=no"
    )
    line = json.loads(create_formatter("json").format(second))
    assert line.pop("message") == "call rejected"
    assert line.keys() == {"time", "level", *second.sse_machine} and len(line) > 20


def test_a_log_message_has_the_cause_the_captures_name_and_the_end_of_a_long_model(
    caplog, tmp_path
):
    model, directory = "arn:" + "x" * 100 + "/claude", tmp_path / "rejected"
    with (
        Provider(Turn(ANSWER.events()[:1], ending="stall")) as provider,
        Client(provider.base_url, timeouts=Timeouts(idle=0.2), record_rejected=directory) as client,
    ):
        client.call(BODY | {"model": model})
    [record], [capture] = caplog.records, directory.iterdir()
    line = create_formatter("text").format(record)
    assert "failure=timeout cause=idle" in line and line.endswith(f"capture={capture.name}")
    assert f"model=...{model[-37:]} " in line and len(line) <= 240
    assert record.sse_machine["sse_machine.capture"] == str(capture)
    assert record.sse_machine["gen_ai.request.model"] == model
