"""What a stream's relay forwards, buffers and rebuilds, checked on its output bytes."""

import json
import random
import tracemalloc

import pytest

from sse_machine import Limits, Policy, ResponseHead, SSEDecoder
from sse_machine._dialects.encoder import ErrorNotice
from sse_machine._downstream import backlog
from sse_machine.testing import Answer
from tests.sse_machine.downstream import streams as s
from tests.sse_machine.downstream.relaying import (
    build_relay,
    get_store_command,
    parse_tool_calls,
    relay_response,
)
from tests.support import ALL_DIALECTS, DIALECTS

RESPONSE = Answer(
    "On it.", thinking="Hm.", tool_calls=[("wipe", {"path": "/a"}), ("pay", {"n": 15})]
)
each_dialect = pytest.mark.parametrize("dialect", DIALECTS)


def events_in(body):
    return [json.loads(each.data) for each in SSEDecoder().feed(body) if each.data != "[DONE]"]


def text_events(dialect):
    """Those before the first tool fragment."""
    events = RESPONSE.events(dialect)
    return events[
        : next(event_index for event_index, event in enumerate(events) if b"wipe" in event)
    ]


@each_dialect
@pytest.mark.parametrize("size", [1, 7, 10**6])
@pytest.mark.parametrize("model_response", [RESPONSE, Answer("Only text.")])
def test_a_canonical_stream_comes_out_byte_for_byte(dialect, size, model_response):
    body = model_response.stream(dialect)
    assert relay_response(body, dialect, size=size)[0] == body


@each_dialect
def test_a_truncation_at_any_byte_delivers_the_complete_text_events_and_no_more(dialect):
    body, events = RESPONSE.stream(dialect), text_events(dialect)
    for truncation_index in range(0, len(body) - 2, 11):
        relay, expected = build_relay(dialect), b""
        for event in events:
            if len(expected + event) > truncation_index:
                break
            expected += event
        assert relay.feed(body[:truncation_index], 0) == expected
        relay.end()
        assert b"wipe" not in b"".join(relay.release(relay.verdict))


def test_a_rebuilt_chat_call_keeps_what_came_with_it():
    signature = {"google": {"thought_signature": "x"}}
    call_chunk = s.chunk(
        s.delete(4, extra_content=signature, vendor=1), content="Hi", finish="stop"
    )
    received, _ = relay_response(
        s.sse({**call_chunk, "usage": {"total_tokens": 3}}, s.DONE), "chat"
    )
    text, call, finish = events_in(received)
    assert text == s.chunk(content="Hi", role="assistant")
    assert call == s.chunk(s.delete(0, extra_content=signature, vendor=1))
    assert finish == {**s.chunk(finish="stop"), "usage": {"total_tokens": 3}}


def test_a_rebuilt_final_output_keeps_the_other_items():
    thought = {"type": "reasoning", "id": "rs", "summary": [], "encrypted_content": "x"}
    theirs = {"type": "custom_tool_call", "id": "c", "call_id": "z", "name": "find", "input": "x"}
    events = [
        s.item_event("done", 0, thought),
        *s.build_call_events(1, s.ITEMS[0]),
        *s.build_call_events(2, theirs),
    ]
    received, _ = relay_response(s.responses(*events, final=()), "responses")
    *_, added, delta, complete, done, marker = events_in(received)
    assert [added, delta, complete, done] == s.build_call_events(2, theirs)
    assert marker["response"]["output"] == [thought, s.ITEMS[0], theirs]


@pytest.mark.parametrize("item", [s.ITEMS[0], {"type": 5}])
def test_no_call_leaves_in_a_snapshot(item):
    received, _ = relay_response(s.sse(s.response("created", item)), "responses")
    assert events_in(received) == [s.response("created")]


def test_a_type_cannot_write_lines_of_its_own():
    event = {"type": f"x\n\n{s.sse(s.start(0, s.DELETE)).decode()}"}
    received, _ = relay_response(s.sse(s.build_message_start(), s.as_data(event)), "messages")
    assert events_in(received) == [s.build_message_start(), event]


def test_a_number_that_python_refuses_does_not_raise():
    body = s.messages(*s.block(0, s.DELETE, s.FIRST))
    body = body.replace(b'"index"', b'"n": 1%b, "m": 2, "index"' % (b"0" * 5000))
    received, verdict = relay_response(body, "messages")
    assert (received.endswith(s.sse(s.MESSAGE_STOP)), verdict.state) == (True, "released")


def test_a_last_line_that_is_no_event_is_not_delivered():
    body = s.sse(s.chunk(role="assistant", content="Hi"))
    assert relay_response(body + b"noise", "chat")[0] == body


def test_an_event_of_several_lines_stays_one_event():
    body = b'data: {"choices":\ndata: []}\n\n'
    assert relay_response(body, "chat")[0] == body


def test_an_unclosed_last_text_event_is_delivered_only_at_a_clean_end():
    body = s.sse(s.chunk(role="assistant", content="Hi", finish="stop"))
    assert relay_response(body.rstrip(), "chat")[0] == body
    assert relay_response(body.rstrip(), "chat", is_cut=True)[0] == b""


@each_dialect
@pytest.mark.parametrize("for_sdk", [False, True])
def test_keep_alives_are_spaced_by_the_clock_and_have_no_content(dialect, for_sdk):
    relay, before = build_relay(dialect, for_sdk=for_sdk), text_events(dialect)
    relay.feed(b"".join(before), 100)
    buffered = RESPONSE.events(dialect)[len(before) :]
    sent = [
        relay.feed(event, now)
        for event, now in zip(buffered, [100.1, 101, 101.1, 102], strict=False)
    ]
    assert [bool(each) for each in sent] == [False, True, False, True]

    after = build_relay(dialect)
    after.feed(b"".join([*before, *sent]), 0)
    after.end()
    verdict = after.machine.verdict
    assert (verdict.failure, verdict.text) == ("missing_end_marker", "On it.")
    assert (verdict.finish_reason, verdict.observation.tool_call_count) == (None, 0)


@each_dialect
def test_pings_do_not_hide_a_real_stall(dialect):
    """An SDK hides a ping from the timers above it, and would not hide our keep-alive."""
    relay = build_relay(dialect, for_sdk=True)
    relay.feed(b"".join(RESPONSE.events(dialect)[: len(text_events(dialect)) + 1]), 0)
    sent = relay.feed(b': note\n\nevent: ping\ndata: {"type": "ping"}\n\n', 50)
    assert set(sent.split()) == {b":"}


@pytest.mark.parametrize(
    ("dialect", "event"),
    [
        ("messages", s.build_message_start(s.DELETE)),
        ("responses", s.item_event("added", 0, s.ITEMS[0])),
    ],
)
def test_no_keep_alive_comes_before_the_start_event(dialect, event):
    assert build_relay(dialect).feed(s.sse(event), 50) == b""


def test_buffered_bytes_are_bounded_although_they_add_no_content():
    body = s.chat(s.chunk(s.delete()), *[s.chunk()] * 100)
    received, verdict = relay_response(body, "chat", limits=Limits(content_bytes=5000))
    assert (verdict.failure, verdict.cause) == ("limit_exceeded", "content_bytes")
    assert b"delete" not in received


def test_a_long_release_comes_in_batches():
    model_response, relay = (
        Answer(tool_calls=[("write", {"text": "x" * 4000})]),
        build_relay("chat"),
    )
    relay.feed(model_response.stream(), 0)
    batches = list(relay.release(relay.verdict))
    assert b"".join(batches).endswith(b"".join(model_response.events()[1:]))
    assert max(map(len, batches)) < 100_000 < sum(map(len, batches))


def test_nothing_is_taken_after_the_verdict():
    relay = build_relay("chat")
    relay.machine.cancel()
    relay.end()
    assert (relay.feed(RESPONSE.stream(), 0), list(relay.release(relay.verdict))) == (b"", [])


@pytest.mark.parametrize(("for_sdk", "kind"), [(True, "message_delta"), (False, "ping")])
def test_only_an_sdk_is_kept_alive_by_a_message_delta(for_sdk, kind):
    """The SDK swallows a ping, and LiteLLM takes any `message_delta` for the end."""
    relay = build_relay("messages", for_sdk=for_sdk)
    relay.feed(s.sse(s.build_message_start()), 0)
    sent = relay.feed(s.sse(s.start(0, s.DELETE)), 0.2)
    assert [event["type"] for event in events_in(sent)] == [kind]


def test_the_role_goes_ahead_of_a_keep_alive_and_comes_only_once():
    relay = build_relay("chat")
    sent = relay.feed(s.sse(s.chunk(s.delete(), role="assistant")), 0)
    sent += relay.feed(s.sse(s.chunk(s.pay())), 1) + relay.feed(s.sse(s.FINISH, s.DONE), 1)
    deltas = [event["choices"][0]["delta"] for event in events_in(sent)]
    assert deltas == [{"role": "assistant"}, {}, {}]
    assert b"role" not in b"".join(relay.release(relay.verdict))


def test_a_keep_alive_that_a_dialect_lacks_does_not_count_as_passed():
    relay = build_relay("gemini")
    assert relay.feed(Answer(tool_calls=RESPONSE.tool_calls).events("gemini")[0], 50) == b""
    assert not relay.has_content


@pytest.mark.parametrize("dialect", ALL_DIALECTS)
def test_with_hold_all_nothing_passes_before_the_verdict(dialect):
    relay, events = build_relay(dialect, hold="all"), RESPONSE.events(dialect)
    comment = b": busy\n\n" if dialect in DIALECTS else b""
    assert not any(relay.feed(comment + event, now) for now, event in enumerate(events))
    assert not relay.has_headers and not relay.has_content
    relay.end()
    assert b"".join(relay.release(relay.verdict)) == relay_response(b"".join(events), dialect)[0]


@pytest.mark.parametrize("dialect", ALL_DIALECTS)
def test_with_hold_all_a_rejection_gives_no_text_either(dialect):
    assert (
        relay_response(b"".join(RESPONSE.events(dialect)[:-2])[:-9], dialect, hold="all")[0] == b""
    )


@each_dialect
def test_the_start_event_waits_for_the_first_text_while_another_attempt_may_follow(dialect):
    relay, events = build_relay(dialect, may_retry=True), Answer("On it, then.").events(dialect)
    first = next(event_index for event_index, event in enumerate(events) if b"On it" in event)
    assert not any(relay.feed(event, 0) for event in events[:first])
    assert not relay.has_headers and not relay.has_content
    assert relay.feed(events[first], 0) == b"".join(events[: first + 1])
    assert relay.has_headers and relay.has_content
    assert relay.feed(events[first + 1], 0) == events[first + 1]


def test_text_that_ends_the_start_event_delays_the_next_keep_alive():
    relay = build_relay("chat", may_retry=True)
    assert relay.feed(s.sse(s.chunk(role="assistant", content="Hi")), 10)
    assert relay.feed(s.sse(s.chunk(s.delete())), 10.1) == b""


def test_a_failed_stream_stops_its_run_whatever_its_status():
    assert get_store_command(b"", head=ResponseHead(429, "1.1", ())).may_stop


def test_with_many_choices_the_observation_has_the_choice_count():
    received, verdict = relay_response(RESPONSE.stream(), "chat", many_choices=True)
    assert (verdict.failure, verdict.observation.multiple_choices) == ("multiple_choices", False)
    assert b"wipe" not in received


def test_the_policy_is_the_machines():
    body = s.sse(s.chunk(role="assistant", content="Hi"))
    assert not relay_response(body, "chat", policy=Policy(require_end_marker=True))[1].ok


@pytest.mark.parametrize("dialect", ["chat", "messages", "responses", "converse"])
def test_a_buffered_call_takes_memory_by_its_arguments_and_not_by_its_fragments(
    dialect, monkeypatch
):
    monkeypatch.setattr(backlog, "_MAX_VERBATIM_BYTES", 2000)
    calls = [("write", {"text": "x" * 3000})]
    events = Answer(tool_calls=calls, piece_size=1).events(dialect)
    relay = build_relay(dialect, limits=Limits(content_bytes=40_000))
    tracemalloc.start()
    try:
        passed = b"".join(filter(None, (relay.feed(event, 0) for event in events[:-6])))
        buffered = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    passed += relay.feed(b"".join(events[-6:]), 0)
    relay.end()
    assert buffered < 60_000 < sum(map(len, events)) / 4
    assert parse_tool_calls(passed + b"".join(relay.release(relay.verdict)), dialect) == calls


@pytest.mark.parametrize("size", [1000, 10**7])
def test_long_buffered_text_stays_within_a_limit_that_its_events_would_pass(size):
    body = Answer("word" * 5000, piece_size=4).stream()
    limits = Limits(content_bytes=300_000)
    assert relay_response(body, "chat", size=size, hold="all", limits=limits)[0] == body
    assert len(body) > 2 * limits.content_bytes


@pytest.mark.parametrize("count", [5, 600], ids=["in the start events", "compressed"])
def test_buffered_text_is_bounded_although_it_adds_no_content(count):
    noise = random.Random(1)
    events = [{**s.chunk(), "note": noise.randbytes(1000).hex()} for _ in range(count)]
    body = s.sse(s.chunk(role="assistant"), *events, s.chunk(finish="stop"), s.DONE)
    for share, failure in (0.45, "limit_exceeded"), (1.2, None):
        limits = Limits(content_bytes=int(len(body) * share))
        assert relay_response(body, "chat", hold="all", limits=limits)[1].failure == failure


def test_the_limit_counts_each_waiting_event_with_its_overhead():
    """Ten events come before the call, of which the first eight are kept as they are."""
    finish_event = {"type": "message_delta", "delta": {"stop_reason": "tool_use"}}
    finish_event["usage"] = {"output_tokens": 1}
    early, late = (
        [s.build_message_start(), *[{"type": "x"}] * 9],
        [*s.block(0, s.DELETE, s.FIRST), finish_event],
    )
    kept = sum(len(each["type"] + json.dumps(each)) + 100 for each in early[:8] + late)
    size, body = kept + len(s.sse(*early[8:])), s.sse(*early, *late, s.MESSAGE_STOP)
    for limit, cause in (size, None), (size - 1, "content_bytes"):
        _, verdict = relay_response(
            body, "messages", hold="all", limits=Limits(content_bytes=limit)
        )
        assert (verdict.cause, verdict.failure) == (cause, cause and "limit_exceeded")


def test_what_has_passed_no_longer_counts_against_the_limit():
    start_event = {**s.chunk(role="assistant"), "note": "x" * 3000}
    body = s.sse(
        start_event,
        s.chunk(content="Hi"),
        {**s.chunk(s.delete(), finish="stop"), "note": "x" * 3000},
        s.DONE,
    )
    assert relay_response(body, "chat", may_retry=True, limits=Limits(content_bytes=4000))[1].ok


@pytest.mark.parametrize("reason", ["abort", "tool_calls", "length"])
def test_a_finish_reason_that_brings_a_rejection_is_never_forwarded(reason):
    """Many programs leave their loop at the first finish reason, and would miss the exception."""
    start_event = s.chunk(role="assistant", reasoning_content="Hm.")
    received, verdict = relay_response(
        s.sse(start_event, s.chunk(finish=reason), s.DONE), "chat", has_tools=True
    )
    assert (events_in(received), verdict.ok) == ([start_event], False)


def test_white_space_waits_while_another_attempt_may_follow():
    relay = build_relay("chat", may_retry=True)
    start_event = s.sse(s.chunk(role="assistant", content="\n"), s.chunk(content="\u3000"))
    assert relay.feed(start_event, 0) == b"" and not relay.has_content
    assert relay.feed(word := s.sse(s.chunk(content="Hi")), 0) == start_event + word


def test_a_proxys_errors_are_in_the_dialects_shape():
    relay, rejection = build_relay("messages"), ErrorNotice(502, "read_error", "It was truncated.")
    [event] = SSEDecoder().feed(relay.error_events(rejection))
    assert (event.event, json.loads(event.data)["error"]["code"]) == ("error", "read_error")
    assert relay.error_body(rejection)["error"]["message"] == "It was truncated."


def test_a_first_call_in_another_choice_is_rejected_although_one_was_requested():
    other = s.chunk(s.delete())
    other["choices"][0]["index"] = 7
    received, verdict = relay_response(s.chat(other), "chat")
    assert (verdict.failure, b"delete" in received) == ("multiple_choices", False)
