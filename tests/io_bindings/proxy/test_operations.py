"""What an operator relies on: observing, captures, metrics, readiness and the limits."""

import gzip
import json
import logging
import stat
import threading
import time
from contextlib import suppress

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from io_bindings import Ledger
from io_bindings._proxy import bodies, status
from io_bindings.proxy import Proxy
from io_bindings.testing import Provider
from sse_machine import Policy, RouteContract, Timeouts
from sse_machine._dialects import NAMES
from sse_machine._proxy import admission
from sse_machine._stored.capture import read_capture
from sse_machine.testing import Answer, Turn
from tests.io_bindings.proxy.support import (
    STREAM_HEAD,
    UPGRADE_HEADERS,
    build_model_request,
    encode_http_chunk,
    get_root_url,
    read_to_end,
    read_until,
    send_raw,
    send_raw_request,
    wait_until,
)
from tests.io_bindings.records.conftest import SqliteStore, cluster, store  # noqa: F401 - fixtures
from tests.support import ANSWER, BODY, CALLS, SECRET

TRUNCATED = Turn(ANSWER, marker=False)
CHAT = "/v1/chat/completions"
RUN = {"x-sse-machine-run-id": "run-1"}


@pytest.fixture
def ledger(tmp_path):
    with Ledger(tmp_path / "calls.db") as ledger:
        yield ledger


def scrape_metric(http, url, name):
    """Each series of one metric, by its labels' values in the order of their names."""
    families = text_string_to_metric_families(http.get(f"{url}/_sse_machine/metrics").text)
    return {
        tuple(value for _, value in sorted(sample.labels.items())): sample.value
        for family in families
        for sample in family.samples
        if sample.name == f"sse_machine_{name}"
    }


def get_error_code(response):
    return response.status_code, response.json()["error"]["code"]


def read_raw_response(http, request):
    with http.stream("POST", **request, headers=RUN) as response:
        body, is_complete = b"", True
        try:
            for data in response.iter_raw():
                body += data
        except httpx.RemoteProtocolError:
            is_complete = False
    names = ("content-type", "content-length", "content-encoding", "location")
    return response.status_code, [response.headers.get(name) for name in names], body, is_complete


@pytest.mark.parametrize("dialect", NAMES)
@pytest.mark.parametrize("streamed", [True, False], ids=["streaming", "non-streaming"])
def test_an_observed_response_is_unchanged_and_gets_the_enforced_verdict(
    serve, http, ledger, dialect, streamed
):
    forms = ANSWER.damaged(dialect, streamed=streamed)[::7]
    turns = [
        *(Turn(form.body, whole=not streamed) for form in forms),
        Turn(ANSWER, gzip=True, framing="length"),
        Turn(ANSWER, marker=False, ending="dirty"),
        Turn(ANSWER, marker=False, ending="short_length"),
        Turn(status=429),
    ]
    with Provider(*(turn for turn in turns for _ in range(3))) as provider:
        for _ in turns:
            direct = read_raw_response(
                http, build_model_request(get_root_url(provider), dialect, streamed)
            )
            url = serve(provider, observe=True, ledger=ledger, retries=2, hold="all")
            assert read_raw_response(http, build_model_request(url, dialect, streamed)) == direct
            with suppress(httpx.RemoteProtocolError):  # some dialects' rejections are aborted
                http.post(**build_model_request(serve(provider, ledger=ledger), dialect, streamed))
    observed, enforced = (
        [(each.state, each.failure) for each in ledger.records() if each.observed is flag]
        for flag in (True, False)
    )
    assert observed == enforced and len(observed) == len(turns)


def test_an_observed_response_continues_after_its_verdict(serve, upstream, ledger, caplog):
    url = serve(upstream.url, observe=True, ledger=ledger, timeouts=Timeouts(total=1e-9))
    assert "protects nothing" in caplog.text
    with send_raw_request(url, b"x-sse-machine-run-id: \xff\r\n") as client:
        sock, _ = upstream.accept(b"}")
        sock.sendall(STREAM_HEAD)
        read_until(client, b"\r\n\r\n")
        sock.sendall(encode_http_chunk(b"data: broken\n\ndata: {}\n\n"))
        read_until(client, b"broken")
        assert [each.failure for each in ledger.records()] == ["invalid_frame"]
        sock.sendall(encode_http_chunk(b"data: more\n\n") + encode_http_chunk(b""))
        assert b"more" in read_until(client, b"0\r\n\r\n")
    assert "call rejected, but only observed" in caplog.text


def test_an_observed_client_that_disconnects_early_is_cancelled(serve, upstream, ledger):
    with send_raw_request(serve(upstream.url, observe=True, ledger=ledger)):
        upstream.accept(b"}")
    wait_until(lambda: [each.state for each in ledger.records()] == ["cancelled"])


def test_observe_mode_refuses_nothing(serve, http, ledger, monkeypatch):
    with Provider(TRUNCATED) as provider:
        http.post(
            **build_model_request(serve(provider, ledger=ledger)), headers=RUN
        )  # stops the run
        url = serve(provider, observe=True, ledger=ledger, unjudged="refuse")
        statuses = [
            http.post(**build_model_request(url), headers=RUN),
            http.post(f"{url}/x", json=BODY),
        ]
        monkeypatch.setattr("sse_machine._http.decompression.MAX_REQUEST_BYTES", 10)
        statuses.append(http.post(**build_model_request(url)))
    assert [each.status_code for each in statuses] == [200] * 3
    assert provider.requests[-1].content == build_model_request(url)["content"]
    assert [each.call_number for each in ledger.records("run-1")] == [1, 2]


def test_observe_mode_does_not_wait_for_its_ledger(serve, http, tmp_path, caplog):
    sqlite = SqliteStore(tmp_path)
    with Provider(TRUNCATED) as provider, Ledger(sqlite.location) as ledger:
        url = serve(provider, observe=True, ledger=ledger)
        with sqlite.locked():
            assert b"remove" in http.post(**build_model_request(url)).content
        assert [each.failure for each in ledger.records()] == ["missing_end_marker"]
        with sqlite.broken(ledger, "read-only"):
            assert b"remove" in http.post(**build_model_request(url)).content
            assert http.get(f"{url}/_sse_machine/ready").status_code == 200
    assert "an observed call was not recorded" in caplog.text


def test_each_upstream_has_its_own_rules(serve, http, quick_retries):
    with Provider(Turn(Answer("Half"), marker=False)) as provider:
        own = {
            "plain": {},
            "strict": {"policy": Policy.strict(), "hold": "all", "retries": 1},
            "trial": {"policy": Policy.strict(), "observe": True},
        }
        url = serve({name: {"url": get_root_url(provider), **rest} for name, rest in own.items()})
        assert [http.post(**build_model_request(f"{url}/{n}")).status_code for n in own] == [
            200,
            400,
            200,
        ]
    assert scrape_metric(http, url, "verdicts_total") == {
        ("", "m", "unconfirmed", "plain"): 1,
        ("missing_end_marker", "m", "rejected", "strict"): 2,
        ("missing_end_marker", "m", "rejected", "trial"): 1,
    }
    assert scrape_metric(http, url, "observing") == {("plain",): 0, ("strict",): 0, ("trial",): 1}
    assert scrape_metric(http, url, "tokens_total")["m", "output", "strict"] == 10
    assert scrape_metric(http, url, "attempt_duration_seconds_count")["m", "strict"] == 2


@pytest.mark.parametrize(
    "options",
    [
        {"upstream": {"a": {"retries": 1}}},
        {"upstream": {"a": {"url": "http://127.0.0.1:1", "contracts": ()}}},
        {"upstream": {"a": {"url": "http://127.0.0.1:1", "hold": "some"}}},
        {"observe": "no"},
        {"max_calls": 0},
        {"record_rejected": True},
    ],
)
def test_an_invalid_option_raises_immediately(options):
    with pytest.raises((TypeError, ValueError)):
        Proxy(**{"upstream": "http://127.0.0.1:1", **options})


@pytest.mark.parametrize("observe", [False, True])
def test_each_rejected_attempt_is_saved_and_named_in_the_log(
    serve, http, tmp_path, caplog, quick_retries, observe
):
    truncated = Turn(ANSWER, marker=False, gzip=True, headers={"x-request-id": "req_7"})
    with Provider(truncated, ANSWER) as provider:
        options = {"retries": 1, "hold": "all", "record_rejected": tmp_path / "new"}
        url = serve({"a": get_root_url(provider)}, observe=observe, **options)
        http.post(**build_model_request(f"{url}/a"), headers={"authorization": SECRET})
    [file] = (tmp_path / "new").iterdir()
    saved = read_capture(file.read_bytes())
    assert saved.replay(saved.contracts, saved.policy).failure == "missing_end_marker"
    assert "req_7" in file.read_text() and SECRET not in file.read_text()
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    [attributes] = [each.sse_machine for each in caplog.records if hasattr(each, "sse_machine")]
    assert (attributes["sse_machine.capture"], attributes["sse_machine.upstream"]) == (
        str(file),
        "a",
    )
    assert "req_7" not in caplog.text


def test_unknown_models_neither_grow_the_labels_nor_evict_a_real_one(serve, http, monkeypatch):
    monkeypatch.setattr(admission, "_MAX_MODEL_LABELS", 2)
    with Provider(
        lambda request: ANSWER if "real" in request.body["model"] else Turn(status=404)
    ) as p:
        url = serve(p)
        for name in ['a"\n\ud800' + "x" * 999, "b", "c", "d", "real 1", "real 2", "real 3"]:
            http.post(url + CHAT, content=json.dumps({"model": name, "stream": True}))
    models = {labels[1] for labels in scrape_metric(http, url, "verdicts_total")}
    assert models == {'a"\ufffd\ufffd' + "x" * 196, "b", "real 1", "real 2", "other"}


def test_calls_beyond_max_calls_are_refused(serve, http, upstream):
    url = serve(upstream.url, max_calls=1)
    with send_raw_request(url):
        upstream.accept(b"}")
        refused = http.post(**build_model_request(url))
        assert scrape_metric(http, url, "calls_in_flight") == {("",): 1}
    assert (get_error_code(refused), refused.headers["retry-after"]) == ((503, "overloaded"), "1")
    assert scrape_metric(http, url, "refusals_total") == {("overloaded", ""): 1}
    wait_until(lambda: scrape_metric(http, url, "calls_in_flight") == {("",): 0})
    with send_raw_request(url):
        upstream.accept(b"}")


def test_bodies_share_one_budget(serve, http, host, upstream, monkeypatch):
    monkeypatch.setattr(admission, "BODY_BUDGET", 70)
    url = serve(upstream.url)
    for _ in range(2):  # so the first releases its share
        with send_raw_request(url):
            upstream.accept(b"}")
            with send_raw_request(url) as second:
                assert read_until(second, b"overloaded").startswith(b"HTTP/1.1 503")
        wait_until(lambda: not host.in_flight)


def test_one_body_is_decompressed_at_a_time(serve, http, monkeypatch):
    decompress, active, active_counts = bodies.decompress_request, [], []

    def decompress_slowly(*arguments):
        active.append(None)
        time.sleep(0.02)
        active_counts.append(len(active))
        active.pop()
        return decompress(*arguments)

    monkeypatch.setattr(bodies, "decompress_request", decompress_slowly)
    with Provider(Turn(ANSWER.stream())) as provider:
        arguments = build_model_request(serve(provider))
        compressed = {
            "content": gzip.compress(arguments["content"]),
            "headers": {"content-encoding": "gzip"},
        }
        threads = [
            threading.Thread(target=http.post, args=[arguments["url"]], kwargs=compressed)
            for _ in range(4)
        ]
        for step in (threading.Thread.start, threading.Thread.join):
            list(map(step, threads))
    assert active_counts == [1] * 4


def test_with_the_ledger_down_it_is_not_ready_and_names_the_cause(serve, http, store, caplog):  # noqa: F811
    def get_statuses():
        return [http.get(f"{url}/_sse_machine/{name}").status_code for name in ("health", "ready")]

    with Provider(ANSWER) as provider, Ledger(store.location) as ledger:
        url = serve(provider, ledger=ledger)
        assert get_statuses() == [200, 200]
        with store.broken(ledger, "read-only" if isinstance(store, SqliteStore) else "down"):
            assert get_statuses() == get_statuses() == [200, 503]
            assert get_error_code(http.post(**build_model_request(url), headers=RUN)) == (
                503,
                "ledger_unavailable",
            )
        assert get_statuses() == [200, 200]
        assert b"remove" in http.post(**build_model_request(url), headers=RUN).content
        assert len(ledger.records()) == len(provider.requests) == 1
    errors = [each.getMessage() for each in caplog.records if each.levelno == logging.ERROR]
    assert [each.partition(",")[0] for each in errors] == [
        "the proxy is not ready",
        "the call was not sent",
    ]


def test_a_locked_ledger_is_not_waited_for_long(serve, http, tmp_path, monkeypatch):
    monkeypatch.setattr(status, "_PROBE_TIMEOUT_SECONDS", 0.05)
    sqlite = SqliteStore(tmp_path)
    with Ledger(sqlite.location) as ledger, sqlite.locked():
        url = serve("http://127.0.0.1:1", ledger=ledger)
        assert http.get(f"{url}/_sse_machine/ready").status_code == 503


def test_a_rejection_for_missing_usage_names_the_cause(serve, http):
    with Provider(Turn(Answer(tool_calls=CALLS), marker=False), tls=True) as provider:
        url = serve(provider, contracts=[RouteContract.for_route("m", provider.base_url)])
        assert "include_usage" in http.post(url + CHAT, json={**BODY, "stream": True}).text


NON_STREAMING_REQUEST = (
    b'POST /v1/chat/completions HTTP/1.1\r\nhost: x\r\ncontent-length: 13\r\n\r\n{"model":"m"}'
)
JSON_HEAD = STREAM_HEAD.replace(b"text/event-stream", b"application/json")


@pytest.mark.parametrize("is_truncated", [False, True])
def test_blank_lines_from_the_upstream_keep_the_client_alive(
    serve, upstream, quick_keep_alive, is_truncated
):
    document = ANSWER.document()
    with send_raw(serve(upstream.url), NON_STREAMING_REQUEST) as client:
        sock, _ = upstream.accept(b"}")
        sock.sendall(JSON_HEAD + encode_http_chunk(b"\n\n"))
        assert read_until(client, encode_http_chunk(b"\n") * 2).startswith(b"HTTP/1.1 200")
        sock.sendall(
            encode_http_chunk(document[: -9 if is_truncated else None]) + encode_http_chunk(b"")
        )
        if is_truncated:
            rest = read_to_end(client)
            assert b"invalid_frame" in rest and b"remove" not in rest
            assert not rest.endswith(encode_http_chunk(b""))
        else:
            assert document in read_until(client, b"\r\n0\r\n\r\n")


def test_a_slow_non_streaming_response_without_blank_lines_keeps_its_status(
    serve, http, quick_keep_alive
):
    chunks = [b'{"choices": ', b"[", b"{"]
    with Provider(Turn(chunks, whole=True, pace=0.05)) as provider:
        assert http.post(**build_model_request(serve(provider), streamed=False)).status_code == 502


def test_it_follows_the_rules_of_http_for_a_gateway(serve, http, upstream):
    url = serve(upstream.url)
    both = b"content-length: 3\r\ntransfer-encoding: chunked\r\n\r\n0\r\n\r\n"
    upstream.respond_with(b"HTTP/1.1 204 No Content\r\ncontent-length: 0\r\n\r\n")
    with send_raw(url, b"PUT /file HTTP/1.1\r\nhost: x\r\n" + both) as client:
        head = read_to_end(client)
    assert head.startswith(b"HTTP/1.1 204") and b"content-length" not in head and b"date: " in head
    with send_raw_request(url, b"via: 1.0 edge\r\n"):
        assert b"via: 1.0 edge" in (sent := upstream.accept(b"}")[1])
    assert sent.index(b"via: 1.1 sse-machine") > sent.index(b"edge")
    refused = http.get(url, headers=UPGRADE_HEADERS)
    assert (refused.headers["upgrade"], refused.headers["connection"]) == ("HTTP/1.1", "upgrade")
    assert refused.headers["date"].endswith("GMT")
    with send_raw(url, b"NONSENSE\r\n\r\n") as client:
        assert b"date: " in read_to_end(client)
