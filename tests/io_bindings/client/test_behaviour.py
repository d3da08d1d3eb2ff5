"""One suite for the sync client, trio, asyncio and uvloop, on real sockets."""

import stat
import sys

import anyio
import pytest

from io_bindings.testing import Provider
from sse_machine import RouteContract, TextDelta, Timeouts, Verdict
from sse_machine._stored.capture import read_capture
from sse_machine.testing import Answer, Turn
from tests.drivers import wait_until
from tests.support import ANSWER, BODY, CALLS, SECRET, get_tool_calls

VALID_TURNS = {
    "streamed": {},
    "known length": {"framing": "length"},
    "close-delimited": {"framing": "close"},
    "gzip": {"gzip": True},
    "graceful GOAWAY": {"graceful_goaway": True},
    "left open after the terminal event": {"ending": "stall"},
    "reset after the terminal event": {"ending": "reset"},
}


@pytest.mark.parametrize("name", VALID_TURNS)
def test_a_valid_stream_is_released(driver, wire, name):
    with wire.provider(Turn(ANSWER, **VALID_TURNS[name])) as provider:
        verdict = driver.call(provider)
        wait_until(lambda: not provider.open_connections)
    assert (get_tool_calls(verdict), verdict.text, verdict.usage.total_tokens) == (
        CALLS,
        ANSWER.text,
        17,
    )
    assert [each.http_version for each in provider.requests] == ["2" if wire.is_http2 else "1.1"]


FAULTS = {
    "clean": "missing_end_marker",
    "dirty": "read_error",
    "reset": "read_error",
    "goaway": "read_error",
    "short_length": "read_error",
    "error_event": "provider_error",
}


@pytest.mark.parametrize("ending", FAULTS)
def test_a_truncated_stream_releases_nothing_and_is_not_retried(driver, wire, ending):
    with wire.provider(Turn(ANSWER, cut_at_event=6, ending=ending), ANSWER) as provider:
        verdict = driver.call(provider)
    assert (verdict.failure, verdict.tool_calls, verdict.text) == (FAULTS[ending], (), ANSWER.text)
    assert len(provider.requests) == 1


@pytest.mark.parametrize(
    ("http2", "turn", "framing", "check"),
    [
        (True, {}, "http2_stream", None),
        (True, {"gzip": True, "graceful_goaway": True}, "http2_stream", None),
        (True, {"ending": "reset"}, "http2_stream", "C2"),
        (False, {"framing": "length"}, "known_length", None),
        (False, {"framing": "length", "gzip": True}, "known_length", "C2"),
        (False, {"ending": "short_length"}, "known_length", "C2"),
        (False, {}, "chunked", "C2"),
        (False, {"framing": "close"}, "close_delimited", "C2"),
    ],
)
def test_a_contract_releases_only_where_framing_proves_the_end(driver, http2, turn, framing, check):
    with Provider(Turn(ANSWER, marker=False, **turn), tls=True) as provider:
        contracts = [RouteContract.for_route("m", provider.base_url)]
        verdict = driver.call(provider, contracts=contracts, http2=http2)
    observation = verdict.observation
    assert (observation.body_boundary.framing_class, observation.contract_check) == (framing, check)
    assert get_tool_calls(verdict) == ([] if check else CALLS)


def test_events_come_before_the_end_and_the_verdict_comes_last(driver, wire):
    async def scenario(client):
        async with client.stream(BODY) as stream:
            assert (stream.response_headers["x-request-id"], stream.verdict) == (SECRET, None)
            events = [(event, stream.verdict) async for event in stream]
        return events, stream.verdict

    with wire.provider(Turn(ANSWER, headers={"X-Request-Id": SECRET})) as provider:
        events, verdict = driver.run(provider, scenario)
    assert events[0] == (TextDelta("On it no"), None)
    assert (
        [event for event, _ in events if isinstance(event, Verdict)] == [events[-1][0]] == [verdict]
    )
    assert SECRET not in str(verdict.to_dict())


@pytest.mark.parametrize(
    ("dialect", "path", "key"),
    [
        ("chat", "/chat/completions", "authorization"),
        ("messages", "/messages", "x-api-key"),
        ("responses", "/responses", "authorization"),
    ],
)
def test_each_dialect_has_its_path_and_key_and_the_query_is_kept(driver, dialect, path, key):
    with Provider(ANSWER) as provider:
        url, body = f"{provider.base_url}/?api-version=1", {**BODY, "reasoning_split": True}
        assert get_tool_calls(driver.call(url, body, dialect=dialect, api_key=SECRET)) == CALLS
    [request] = provider.requests
    assert (request.target, request.headers[key][-9:]) == (f"/v1{path}?api-version=1", SECRET)
    assert request.body["stream"] is request.body["reasoning_split"] is True


def test_an_error_status_keeps_the_providers_message(driver, wire):
    with wire.provider(Turn(status=429, headers={"retry-after": "3"})) as provider:
        verdict = driver.call(provider)
    assert (verdict.failure, verdict.retryable, verdict.retry_after) == ("http_status", True, 3)
    assert "refuses" in verdict.provider_error.message


def test_a_prompt_and_a_response_larger_than_every_window(driver, wire):
    large = "x" * 5_000_000
    with wire.provider(Answer(large, piece_size=100_000)) as provider:
        assert driver.call(provider, {**BODY, "user": large}).text == large
    assert provider.requests[0].body["user"] == large


@pytest.mark.parametrize(
    ("ending", "cause"), [("stall", "idle"), ("pings", "progress"), ("pings", "total")]
)
def test_a_timeout_fires_on_a_real_clock(driver, ending, cause):
    with Provider(Turn(ANSWER, cut_at_event=6, ending=ending)) as provider:
        verdict = driver.call(provider, timeouts=Timeouts(**{cause: 0.2}))
        wait_until(lambda: not provider.open_connections)
    assert (verdict.failure, verdict.cause) == ("timeout", cause)


def test_a_slow_caller_triggers_no_timeout(driver):
    async def scenario(client):
        async with client.stream(BODY) as stream:
            await anext(stream)
            await anyio.sleep(1.2)
            return [event async for event in stream][-1]

    with Provider(Turn(ANSWER, pace=0.005)) as provider:
        assert driver.run(provider, scenario, timeouts=Timeouts(idle=1, progress=1)).ok


def test_keys_stay_with_their_origin(driver):
    async def scenario(client):
        await client.call(BODY, base_url=other.base_url, headers={"x-own": "1"})
        await client.call(BODY, base_url=f"{home.base_url}/beta")
        return await client.call(BODY)

    with Provider(ANSWER) as other:
        moved = Turn(b"-", status=308, headers={"location": f"{other.base_url}/chat/completions"})
        with Provider(ANSWER, moved) as home:
            assert driver.run(home, scenario, api_key=SECRET, headers={"x-org": SECRET}).ok
    assert [str(each.headers).count(SECRET) for each in home.requests + other.requests] == [
        2,
        2,
        0,
        0,
    ]
    assert other.requests[0].headers["x-own"] == "1"


@pytest.mark.parametrize(
    ("body", "call", "message"),
    [
        ({**BODY, "n": 2}, {}, "n must be 1"),
        ({"x": object()}, {}, "not JSON"),
        ([], {}, "JSON object"),
        (BODY, {"base_url": f"ftp://{SECRET}"}, "http"),
        (BODY, {"headers": {"x-key": f"{SECRET}\r\n"}}, "line break"),
        (BODY, {"run_id": ""}, "run_id"),
    ],
)
def test_an_invalid_argument_raises_before_anything_is_sent(driver, body, call, message):
    with Provider(ANSWER) as provider, pytest.raises(ValueError, match=message) as raised:
        driver.call(provider, body, call=call)
    assert provider.connection_count == 0 and SECRET not in str(raised.value)


@pytest.mark.parametrize("turn", [Turn(ANSWER), Turn(ANSWER, cut_at_byte=999, ending="reset")])
def test_a_recording_is_private_and_gives_the_same_verdict(driver, wire, turn, tmp_path):
    (path := tmp_path / "call.jsonl").write_text("an older, longer file\n" * 9999)
    with wire.provider(turn) as provider:
        verdict = driver.call(provider, api_key=SECRET, call={"record": path})
    capture = read_capture(path.read_bytes())
    assert capture.replay(capture.contracts, capture.policy) == verdict
    assert SECRET not in path.read_text()
    assert stat.S_IMODE(path.stat().st_mode) == 0o600 or sys.platform == "win32"


@pytest.mark.parametrize("is_symlink", [False, True])
def test_recordings_to_one_path_are_all_kept_even_if_they_overlap(driver, is_symlink, tmp_path):
    path = target = tmp_path / "call.jsonl"
    if is_symlink:
        (path := tmp_path / "link").symlink_to(target)

    async def record_three_calls(client):
        await client.call(BODY, record=path)
        async with client.stream(BODY, record=path) as stream:
            await client.call(BODY, record=path)
            assert [event async for event in stream][-1].ok

    with Provider(*map(Answer, ("One.", "Two.", "Three."))) as provider:
        driver.run(provider, record_three_calls)
    paths = [*sorted(tmp_path.glob("call.jsonl.*.bak")), path]
    captures = [read_capture(each.read_bytes()) for each in paths]
    assert [each.replay((), each.policy).text for each in captures] == ["One.", "Two.", "Three."]
    assert path.is_symlink() == is_symlink


def test_a_recording_that_cannot_be_opened_sends_nothing(driver, tmp_path):
    with Provider(ANSWER) as provider, pytest.raises(FileNotFoundError):
        driver.call(provider, call={"record": tmp_path / "absent" / "call.jsonl"})
    assert provider.connection_count == 0
