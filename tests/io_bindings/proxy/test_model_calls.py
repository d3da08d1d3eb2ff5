"""What a client is sent for a model call, read from the wire."""

import gzip
import json
import socket
import zlib
from compression import zstd

import httpx
import pytest

from io_bindings import Ledger
from io_bindings.testing import Provider
from sse_machine import Policy, Request, RouteContract, StreamMachine, Timeouts
from sse_machine._dialects import NAMES
from sse_machine.testing import Answer, Turn
from tests.io_bindings.proxy.support import (
    ABORTED_DIALECTS,
    STREAM_HEAD,
    build_model_request,
    encode_http_chunk,
    read_until,
    send_raw_request,
    wait_until,
)
from tests.io_bindings.records.conftest import SqliteStore
from tests.io_bindings.records.test_telemetry import otel  # noqa: F401 - a fixture
from tests.support import ANSWER, BODY, CALLS, DONE, REFUSING_URL, SECRET, get_tool_calls

CALLS_ONLY = Answer(tool_calls=CALLS)
TRUNCATED, TRUNCATED_CALLS_ONLY = Turn(ANSWER, marker=False), Turn(CALLS_ONLY, marker=False)
CHAT = "/v1/chat/completions"
CONTENT = json.dumps({**BODY, "stream": True}).encode()
RUN = {"x-sse-machine-run-id": "run-1"}
MODES = pytest.mark.parametrize("streamed", [True, False], ids=["streaming", "non-streaming"])


def parse_response(response, dialect="chat", streamed=True):
    build = Request.streaming if streamed else Request.whole
    machine = StreamMachine(build("http://127.0.0.1/v1", {}, dialect=dialect, model="m"))
    machine.feed(response.content)
    machine.end()
    return machine.verdict


def contains_call(response):
    return any(word in response.content for word in (b'"remove"', b"call_1", b"/var"))


@pytest.mark.parametrize("dialect", NAMES)
@MODES
def test_a_valid_response_arrives_complete(serve, http, dialect, streamed):
    with Provider(Turn(ANSWER, gzip=True, headers={"x-id": "7"})) as provider:
        arguments = build_model_request(serve(provider), dialect, streamed)
        response = http.post(**arguments)
    verdict = parse_response(response, dialect, streamed)
    assert (verdict.text, get_tool_calls(verdict)) == (ANSWER.text, CALLS)
    assert response.headers["x-id"] == "7"
    assert "content-encoding" not in response.headers
    assert provider.requests[0].content == arguments["content"]


@pytest.mark.parametrize("dialect", NAMES)
@MODES
def test_no_part_of_a_malformed_call_is_forwarded(serve, http, dialect, streamed):
    forms = Answer("On it.", tool_calls=CALLS, piece_size=16).damaged(dialect, streamed=streamed)
    with Provider(*(Turn(form.body, whole=not streamed) for form in forms)) as provider:
        url = serve(provider)
        for form in forms:
            received, is_aborted = b"", False
            with http.stream("POST", **build_model_request(url, dialect, streamed)) as response:
                try:
                    for data in response.iter_bytes():
                        received += data
                except httpx.RemoteProtocolError:
                    is_aborted = True
            assert not contains_call(httpx.Response(200, content=received)), form.name
            assert b"sse-machine: " in received, form.name
            assert is_aborted == (response.is_success and dialect in ABORTED_DIALECTS), form.name


@pytest.mark.parametrize("dialect", NAMES)
@pytest.mark.parametrize(
    ("turn", "status"),
    [(TRUNCATED_CALLS_ONLY, 502), (Answer(tool_calls=CALLS, hit_token_limit=True), 400)],
    ids=["truncated", "token limit"],
)
def test_before_any_text_a_rejection_is_a_status(serve, http, dialect, turn, status):
    with Provider(turn) as provider:
        response = http.post(**build_model_request(serve(provider), dialect))
    assert response.status_code == status
    assert response.headers["x-should-retry"] == ("true" if status == 502 else "false")
    assert "sse-machine: " in json.dumps(response.json())


@pytest.mark.parametrize("ending", ["clean", "dirty", "reset", "short_length"])
def test_after_text_a_rejection_is_an_event_and_a_clean_end(serve, http, wire, ending):
    with wire.provider(Turn(ANSWER, marker=False, ending=ending)) as provider:
        response = http.post(**build_model_request(serve(provider)))
    last = json.loads(response.text.split("data: ")[-1])
    assert (response.status_code, list(last)) == (200, ["error"])
    assert "connection" not in response.headers
    assert parse_response(response).text == ANSWER.text


def test_the_providers_own_message_reaches_the_client(serve, http):
    with Provider(
        Turn(b'data: {"error": {"message": "The context is too long."}}\n\n')
    ) as provider:
        error = http.post(**build_model_request(serve(provider))).json()["error"]
    assert ": The context is too long.; no tool ran" in error["message"]
    assert error["code"] == "provider_error"


def test_truncated_non_streaming_text_is_rejected_in_every_close_mode(serve, http):
    partial_body = Answer("Some text.").document()[:-9]
    with Provider(
        Turn(partial_body, whole=True), Turn(partial_body, whole=True, ending="dirty")
    ) as provider:
        arguments = build_model_request(serve(provider), streamed=False)
        assert [http.post(**arguments).status_code for _ in "12"] == [502, 502]


@MODES
def test_an_empty_response_is_retried_with_require_response(serve, http, quick_retries, streamed):
    with Provider(Answer(" "), ANSWER) as provider:
        url = serve(provider, retries=1, policy=Policy(require_answer=True))
        verdict = parse_response(
            http.post(**build_model_request(url, streamed=streamed)), streamed=streamed
        )
    assert (verdict.text, get_tool_calls(verdict)) == (ANSWER.text, CALLS)


def test_a_stream_in_place_of_a_non_streaming_response_waits_for_its_verdict(serve, http):
    with Provider(Turn(ANSWER.stream()[: -len(DONE)]), Turn(ANSWER.stream())) as provider:
        arguments = build_model_request(serve(provider), streamed=False)
        assert http.post(**arguments).status_code == 502
        assert get_tool_calls(parse_response(http.post(**arguments))) == CALLS


def test_a_large_call_is_released_complete(serve, http):
    calls = [("remove", {"path": "x" * 6000})]
    with Provider(Turn(Answer(tool_calls=calls).stream(), gzip=True)) as provider:
        assert (
            get_tool_calls(parse_response(http.post(**build_model_request(serve(provider)))))
            == calls
        )


def test_the_policy_applies(serve, http):
    with Provider(Turn(Answer("Half"), marker=False)) as provider:
        assert b"error" not in http.post(**build_model_request(serve(provider))).content
        url = serve(provider, policy=Policy(require_end_marker=True))
        assert b"missing_end_marker" in http.post(**build_model_request(url)).content


def test_a_contract_releases_on_the_upstreams_own_framing(serve, http):
    body = {**BODY, "stream": True, "stream_options": {"include_usage": True}}
    with Provider(TRUNCATED_CALLS_ONLY, tls=True) as provider:
        contracts = [RouteContract.for_route("m", provider.base_url)]
        released = http.post(serve(provider, contracts=contracts) + CHAT, json=body)
        on_http1 = http.post(serve(provider, contracts=contracts, http2=False) + CHAT, json=body)
    assert released.content + DONE == CALLS_ONLY.stream()
    assert on_http1.status_code == 502


@pytest.mark.parametrize("dialect", NAMES)
@MODES
def test_a_retry_shows_the_client_one_clean_response(serve, http, quick_retries, dialect, streamed):
    with Provider(TRUNCATED_CALLS_ONLY, TRUNCATED_CALLS_ONLY, ANSWER) as provider:
        retried = http.post(**build_model_request(serve(provider, retries=2), dialect, streamed))
        assert len(provider.requests) == 3
        first_attempt = http.post(**build_model_request(serve(provider), dialect, streamed))
    assert retried.content == first_attempt.content


@pytest.mark.parametrize(
    ("turn", "options", "requests", "status"),
    [
        (TRUNCATED_CALLS_ONLY, {}, 3, 400),
        (TRUNCATED, {}, 1, 200),  # its text was forwarded
        (TRUNCATED, {"hold": "all"}, 3, 400),
        (Turn(status=503), {}, 1, 503),  # the client's to retry
        (Answer(tool_calls=CALLS, hit_token_limit=True), {}, 1, 400),
    ],
)
def test_what_is_retried(serve, http, quick_retries, turn, options, requests, status):
    with Provider(turn) as provider:
        response = http.post(**build_model_request(serve(provider, retries=2, **options)))
    assert (len(provider.requests), response.status_code) == (requests, status)


def test_the_tail_of_one_attempt_is_no_part_of_the_next(serve, http, quick_retries):
    invented = next(form for form in CALLS_ONLY.damaged() if "invented finish" in form.name)
    with Provider(Turn([invented.body, b"data: stray\n\n"], pace=0.01), ANSWER) as provider:
        response = http.post(**build_model_request(serve(provider, retries=1)))
    assert response.content == ANSWER.stream()


def test_text_is_forwarded_immediately_and_the_head_waits_for_it(serve, upstream):
    role, text, *_ = ANSWER.events()
    with send_raw_request(serve(upstream.url)) as client:
        sock, _ = upstream.accept(b"}")
        sock.sendall(STREAM_HEAD + encode_http_chunk(role))
        client.settimeout(0.1)
        with pytest.raises(TimeoutError):
            client.recv(1)
        client.settimeout(30)
        sock.sendall(encode_http_chunk(text))
        assert role in read_until(client, text)


def test_unbounded_output_before_the_first_text_is_not_buffered(serve, upstream):
    with send_raw_request(serve(upstream.url)) as client:
        sock, _ = upstream.accept(b"}")
        sock.sendall(STREAM_HEAD + encode_http_chunk(ANSWER.events()[0] + b": wait\n\n" * 40_000))
        assert read_until(client, b"assistant").startswith(b"HTTP/1.1 200")


@pytest.mark.parametrize("retries", [0, 1])
def test_long_buffering_gets_a_head_and_keep_alives(serve, upstream, quick_keep_alive, retries):
    *events, terminal_event = CALLS_ONLY.events()
    with send_raw_request(serve(upstream.url, retries=retries)) as client:
        sock, _ = upstream.accept(b"}")
        sock.sendall(STREAM_HEAD + encode_http_chunk(b"".join(events)))
        received = b""
        while received.count(b":\n") + received.count(b": \n") + received.count(b"\r\n:") < 3:
            received += client.recv(65536)
        assert received.startswith(b"HTTP/1.1 200") and b"remove" not in received
        # The start event is buffered for a possible retry, and a placeholder has the role.
        assert b"assistant" in received and (b"scripted" in received) is (retries == 0)
        sock.sendall(encode_http_chunk(terminal_event))
        assert b"remove" in read_until(client, b"[DONE]")


def test_a_slow_error_status_is_not_hidden_by_an_early_head(serve, http, quick_keep_alive):
    with Provider(Turn(status=429, delay=0.15)) as provider:
        assert http.post(**build_model_request(serve(provider))).status_code == 429


def test_once_the_head_is_sent_the_proxy_retries_a_status_too(serve, http, quick_keep_alive):
    slow = Turn(CALLS_ONLY, marker=False, pace=0.02, headers={"retry-after-ms": "100"})
    busy = Turn(status=503, headers={"retry-after-ms": "100"})
    with Provider(slow, busy, ANSWER, slow, busy) as provider:
        recovered = http.post(**build_model_request(serve(provider, retries=2)))
        failed = http.post(**build_model_request(serve(provider, retries=1)))
    assert (
        recovered.text.count('"role"') == 1 and get_tool_calls(parse_response(recovered)) == CALLS
    )
    assert failed.status_code == 200 and b'"http_status"' in failed.content


def test_a_status_that_comes_after_the_head_was_sent_in_a_retry_is_an_error_event(
    serve, http, monkeypatch
):
    monkeypatch.setattr("sse_machine._downstream.keep_alive.IDLE_KEEP_ALIVE_INTERVAL_SECONDS", 0.3)
    truncated = Turn(CALLS_ONLY, marker=False, headers={"retry-after-ms": "0"})
    with Provider(truncated, Turn(b"not an event", status=401, delay=0.6)) as provider:
        failed = http.post(**build_model_request(serve(provider, retries=1)))
    assert failed.status_code == 200 and b'"http_status"' in failed.content
    assert b"not an event" not in failed.content


@pytest.mark.parametrize("status", [400, 401, 429, 500])
@pytest.mark.parametrize("framing", ["chunked", "length"])
def test_an_error_status_is_forwarded_unchanged(serve, http, wire, status, framing):
    body = b'{"error": "%b"}' % (b"no " * 50_000)
    turn = Turn(body, status=status, gzip=True, framing=framing, headers={"retry-after": "3"})
    with wire.provider(turn) as provider:
        response = http.post(**build_model_request(serve(provider)))
    assert (response.status_code, response.content) == (status, body)
    assert (response.headers["retry-after"], response.headers["content-encoding"]) == ("3", "gzip")


def test_an_error_status_is_not_buffered(serve, upstream):
    with send_raw_request(serve(upstream.url)) as client:
        sock, _ = upstream.accept(b"}")
        sock.sendall(STREAM_HEAD.replace(b"200 OK", b"429 Slow") + encode_http_chunk(b"first"))
        assert read_until(client, b"first").startswith(b"HTTP/1.1 429")


@pytest.mark.parametrize(
    "turn",
    [
        Turn(b"half", status=500, ending="dirty"),
        Turn(b"half", status=500, headers={"content-length": "9"}),
        Turn([b"too", b" long"], status=500, headers={"content-length": "4"}, pace=0.01),
    ],
)
def test_an_aborted_error_response_is_aborted_for_the_client(serve, http, turn):
    with Provider(turn, tls=True) as provider, pytest.raises(httpx.RemoteProtocolError):
        http.post(**build_model_request(serve(provider)))


@pytest.mark.parametrize("response", [b"", b"SSH-2.0\r\n\r\n", b"HTTP/1.1 999 Odd\r\n\r\n"])
def test_an_upstream_that_gives_no_response_is_a_502(serve, http, upstream, response):
    upstream.respond_with(response, until=b"}")
    assert http.post(**build_model_request(serve(upstream.url))).status_code == 502


@pytest.mark.parametrize(
    ("dialect", "keys"), [("chat", ["error"]), ("messages", ["type", "error", "message"])]
)
def test_an_unreachable_upstream_is_a_502_in_the_dialects_shape(serve, http, dialect, keys):
    response = http.post(**build_model_request(serve(REFUSING_URL), dialect))
    assert (response.status_code, list(response.json())) == (502, keys)
    assert response.json()["error"]["code"] == "connect_error"


def test_an_untrusted_certificate_is_a_502(serve, http):
    with Provider(ANSWER, tls=True) as provider, Provider(ANSWER, tls=True) as another:
        url = serve(provider, ssl_context=another.ssl_context)
        assert http.post(**build_model_request(url)).status_code == 502
    assert provider.requests == []


def test_a_stall_ends_at_the_timeout(serve, http):
    with Provider(Turn(CALLS_ONLY, marker=False, ending="stall")) as provider:
        response = http.post(**build_model_request(serve(provider, timeouts=Timeouts(idle=0.1))))
    assert (response.status_code, response.json()["error"]["code"]) == (502, "timeout")


@pytest.mark.parametrize(
    ("offered", "sent"),
    [("br, GZIP;q=0.5, zstd", "gzip"), ("*", "gzip"), ("br", "identity"), ("gzip;q=0", "identity")],
)
def test_headers_are_forwarded_except_hop_by_hop_ones(serve, http, wire, offered, sent):
    end_to_end = {"authorization": f"Bearer {SECRET}", "x-title": "café".encode()}
    hop_by_hop = {
        "connection": "x-hop",
        "x-hop": "1",
        "te": "trailers",
        "proxy-authorization": "a",
        **RUN,
    }
    with wire.provider(ANSWER) as provider:
        url = serve(provider) + CHAT + "?api-version=1%2B1"
        http.post(
            url, content=CONTENT, headers={**end_to_end, **hop_by_hop, "accept-encoding": offered}
        )
    (request,) = provider.requests
    assert request.target == CHAT + "?api-version=1%2B1"
    assert request.headers["authorization"] == end_to_end["authorization"]
    assert request.headers["x-title"].startswith("caf")
    assert request.headers["accept-encoding"] == sent
    assert not set(hop_by_hop) & set(request.headers)


def compress_in_two_frames(content):
    return zstd.compress(content[:9]) + zstd.compress(content[9:])


COMPRESSORS = [
    ("gzip", gzip.compress),
    ("deflate", zlib.compress),
    ("zstd", compress_in_two_frames),
]


@pytest.mark.parametrize(("coding", "compress"), COMPRESSORS)
def test_a_compressed_request_is_validated_and_sent_unchanged(serve, http, coding, compress):
    content = compress(CONTENT)
    with Provider(Turn(TRUNCATED_CALLS_ONLY.body.stream()[:-14])) as provider:
        url = serve(provider) + CHAT
        response = http.post(url, content=content, headers={"content-encoding": coding})
    assert (response.status_code, provider.requests[0].content) == (502, content)


def test_a_model_call_that_is_labelled_as_an_upload_is_forwarded_complete(serve, http):
    with Provider(ANSWER) as provider:
        arguments = build_model_request(serve(provider), "converse")
        content = arguments["content"].ljust(2**20)  # more than one read
        http.post(arguments["url"], content=content, headers={"content-type": "image/png"})
    assert provider.requests[0].content == content


@pytest.mark.parametrize(("coding", "compress"), [("identity", bytes), *COMPRESSORS])
@pytest.mark.parametrize("extra", [0, 1])
def test_a_body_past_the_limit_is_a_413(serve, http, monkeypatch, coding, compress, extra):
    monkeypatch.setattr("sse_machine._http.decompression.MAX_REQUEST_BYTES", 100_000)
    content = compress(CONTENT.ljust(100_000 + extra))
    with Provider(Turn(ANSWER.stream())) as provider:
        url = serve(provider) + CHAT
        response = http.post(url, content=iter([content]), headers={"content-encoding": coding})
    assert (response.status_code, len(provider.requests)) == ((413, 0) if extra else (200, 1))


def test_a_body_that_is_declared_too_large_is_not_waited_for(serve, other_host):
    head = b"POST /v1/messages HTTP/1.1\r\nhost: x\r\ncontent-length: %d\r\n\r\n" % (2**26 + 1)
    port = int(serve(other_host.url).rpartition(":")[2])
    with socket.create_connection(("127.0.0.1", port), timeout=30) as client:
        client.sendall(head)
        assert read_until(client, b'"type":"error"').startswith(b"HTTP/1.1 413")


@pytest.fixture
def ledger(tmp_path):
    with Ledger(tmp_path / "calls.db") as ledger:
        yield ledger


def list_states(ledger):
    return [(record.failure or record.state) for record in ledger.records()]


@pytest.mark.parametrize(
    "turn", [TRUNCATED_CALLS_ONLY, Turn(status=429)], ids=["truncated", "status"]
)
def test_a_failed_call_stops_its_run_until_it_is_resumed(serve, http, ledger, turn):
    with Provider(turn, ANSWER) as provider:
        arguments = build_model_request(serve(provider, ledger=ledger))
        http.post(**arguments, headers=RUN)
        refused = http.post(**arguments, headers=RUN)
        assert (refused.status_code, refused.json()["error"]["code"]) == (400, "run_stopped")
        assert len(provider.requests) == 1
        assert http.post(**arguments).status_code == 200  # it names no run
        ledger.resume("run-1")
        assert get_tool_calls(parse_response(http.post(**arguments, headers=RUN))) == CALLS


def test_the_status_of_a_non_streaming_request_does_not_stop_its_run(serve, http, ledger):
    with Provider(Turn(status=429), ANSWER) as provider:
        arguments = build_model_request(serve(provider, ledger=ledger), streamed=False)
        assert [http.post(**arguments, headers=RUN).status_code for _ in "12"] == [429, 200]


def test_each_attempt_has_a_record(serve, http, ledger, quick_retries):
    with Provider(TRUNCATED_CALLS_ONLY, ANSWER) as provider:
        url = serve(provider, ledger=ledger, retries=1)
        http.post(**build_model_request(url), headers={"x-sse-machine-run-id": "läuft".encode()})
    assert list_states(ledger) == ["missing_end_marker", "released"]
    assert [record.retry_of for record in ledger.records("läuft")] == [None, 1]


def test_calls_whose_verdict_cannot_be_stored_are_rejected(serve, http, ledger):
    def close_then_respond(request):
        ledger.close()
        return CALLS_ONLY

    with Provider(close_then_respond) as provider:
        response = http.post(**build_model_request(serve(provider, ledger=ledger)), headers=RUN)
    assert response.json()["error"]["code"] == "record_failed"


def test_a_call_that_times_out_before_it_is_numbered_is_not_sent(serve, http, tmp_path, other_host):
    sqlite = SqliteStore(tmp_path)
    with Ledger(sqlite.location) as ledger, sqlite.locked():
        url = serve(other_host.url, ledger=ledger, timeouts=Timeouts(total=0.05))
        assert http.post(**build_model_request(url)).json()["error"]["code"] == "timeout"


def test_a_disconnect_between_attempts_sends_no_more(serve, host, ledger):
    with Provider(Turn(CALLS_ONLY, marker=False, headers={"retry-after": "50"})) as provider:
        url = serve(provider, ledger=ledger, retries=1)
        with send_raw_request(url, b"x-sse-machine-run-id: run-1\r\n"):
            wait_until(lambda: list_states(ledger) == ["missing_end_marker"])
        wait_until(lambda: not host.in_flight)
        with send_raw_request(url, b"x-sse-machine-run-id: run-1\r\n") as client:
            read_until(client, b"run_stopped")
    assert len(provider.requests) == 1


@pytest.mark.parametrize("run_id", [b"", b"a\tb", b"\xff"])
def test_a_bad_run_id_is_refused(serve, http, other_host, run_id):
    arguments = build_model_request(serve(other_host.url))
    response = http.post(**arguments, headers={"x-sse-machine-run-id": run_id})
    assert (response.status_code, response.json()["error"]["code"]) == (400, "bad_run_id")


def test_each_attempt_has_a_span(serve, http, otel, quick_retries):  # noqa: F811
    with Provider(TRUNCATED_CALLS_ONLY, ANSWER) as provider:
        http.post(**build_model_request(serve(provider, retries=1)))
    truncated, complete = (span.attributes for span in otel[0]())
    assert (truncated["error.type"], complete["sse_machine.state"]) == (
        "missing_end_marker",
        "released",
    )
    assert complete["gen_ai.response.time_to_first_chunk"] > 0
