"""One Responses socket, with no I/O: lanes, commands, errors, timeouts and limits."""

import json
from dataclasses import replace
from itertools import chain

import pytest

from sse_machine import Failure, Limits, Policy, Timeouts
from sse_machine._dialects.encoder import build_error_notice
from sse_machine._socket.call import RequestRefused
from sse_machine._socket.requests import find_base_url
from sse_machine.testing import Answer
from tests.sockets import (
    ANSWER,
    VirtualSocket,
    add_lane,
    build_events,
    build_request,
    extract_calls,
    extract_text,
    has_call_bytes,
    run_steps,
)
from tests.support import CALLS

EVENTS = build_events()
SECOND = build_events(replace(ANSWER, id="second"))
FIRST_CALL_INDEX = next(index for index, event in enumerate(EVENTS) if has_call_bytes(event))
ERROR = {"type": "error", "status": 429, "error": {"code": "rate_limit_exceeded", "message": "."}}
STEER = {"type": "response.steer", "previous_response_id": "resp_scripted", "input": "No."}
ACCEPTED = {"type": "response.steer.accepted", "steer": {"id": "steer_1"}}
PENDING = {"type": "response.steer.pending", "steer": {"id": "steer_1"}, "required_input": []}
STOPPED = build_error_notice(400, "run_stopped", "the run is stopped")


def open_socket(*requests, **options):
    socket = VirtualSocket(**options)
    assert socket.send(*(requests or [build_request()])) == []
    return socket


def end_with(kind, **fields):
    response = {**EVENTS[-1]["response"], "status": kind, **fields}
    return {"type": f"response.{kind}", "response": response}


def assert_rejected(output, reason, stream_id=None):
    *earlier, error = output
    assert (error["type"], error.get("stream_id")) == ("error", stream_id)
    assert error["status"] >= 400 and reason in json.dumps(error["error"])
    assert not has_call_bytes(output) and all(event["type"] != "error" for event in earlier)


@pytest.mark.parametrize(
    ("origin", "path", "query", "expected"),
    [
        ("wss://a.example:443", "/v1/responses", "", "https://a.example/v1"),
        ("http://a.example:81", "/openai/responses", "v=1", "http://a.example:81/openai?v=1"),
        ("wss://a.example", "/v1/realtime", "", None),
        ("wss://a.example", "/v1/chat/completions", "", None),
    ],
)
def test_only_a_responses_path_is_validated(origin, path, query, expected):
    assert find_base_url(origin, path, query) == expected


def test_text_is_forwarded_at_once_and_calls_at_the_terminal_event():
    socket = open_socket()
    assert socket.receive(*EVENTS[:-1]) == EVENTS[:FIRST_CALL_INDEX]
    assert socket.receive(EVENTS[-1]) == EVENTS[FIRST_CALL_INDEX:]
    assert socket.failures == [None] and socket.connection.is_idle


def test_no_call_is_delivered_before_its_verdict_is_stored():
    socket = open_socket()
    socket.receive(*EVENTS[:-1])
    steps = socket.connection.receive(json.dumps(EVENTS[-1]).encode())
    assert next(steps) == "wait" and socket.take_output() == []
    run_steps(steps)
    assert extract_calls(socket.take_output()) == CALLS


@pytest.mark.parametrize("hold", ["thinking", "all"])
def test_a_long_backlog_is_delivered_as_the_same_messages(hold):
    events = build_events(Answer("word " * 4000, thinking="Hm. " * 4000, piece_size=4), "a")
    assert open_socket(build_request("a"), hold=hold).receive(*events) == events


@pytest.mark.parametrize("failure", [None, Failure.READ_ERROR])
def test_a_close_rejects_every_open_response(failure):
    socket = open_socket(build_request(), build_request(), build_request("a"))
    socket.receive(*EVENTS[:-1])
    errors = socket.close(failure)
    assert [(each["type"], each.get("stream_id")) for each in errors] == [
        ("error", None),
        ("error", None),
        ("error", "a"),
    ]
    assert socket.failures[0] == (failure or "missing_end_marker")
    assert socket.receive(EVENTS[-1]) == []


def test_a_rejection_disturbs_neither_another_lane_nor_the_next_response():
    socket = open_socket(build_request("a"), build_request("b"))
    truncated = [*EVENTS[:-1], end_with("incomplete")]
    pairs = zip(build_events(stream_id="b"), truncated, strict=True)
    output = socket.receive(*chain(*((add_lane(bad, "a"), good) for good, bad in pairs)))
    assert [each for each in output if each["stream_id"] == "b"] == build_events(stream_id="b")
    assert_rejected([each for each in output if each["stream_id"] == "a"], "truncated", "a")
    socket.send(build_request("a"))
    assert extract_calls(socket.receive(*build_events(stream_id="a"))) == CALLS


def test_rebuilt_calls_and_keep_alives_name_their_lane():
    socket = open_socket(build_request("a"))
    events = [each for each in build_events(stream_id="a") if "arguments." not in each["type"]]
    output = socket.receive(*events[:-2])
    socket.now += 1
    output += socket.receive(*events[-2:])
    assert {event["stream_id"] for event in output} == {"a"}
    kinds = {event["type"] for event in output}
    assert {"response.in_progress", "response.function_call_arguments.delta"} <= kinds


def test_queued_responses_are_each_validated_by_their_own_request():
    other_tools = [{"type": "function", "name": "other"}]
    requests = build_request(tools=other_tools), build_request()
    socket = open_socket(*requests, policy=Policy(require_valid_arguments=True))
    assert_rejected(socket.receive(*EVENTS), "invalid_arguments")
    assert socket.receive(*SECOND) == SECOND


def test_a_response_without_a_terminal_event_ends_where_the_next_starts():
    socket = open_socket(build_request(), build_request())
    socket.receive(*EVENTS[:-1])
    error, *rest = socket.receive(*SECOND)
    assert (error["type"], rest) == ("error", SECOND)
    assert socket.failures == ["missing_end_marker", None]


def test_a_second_start_event_with_no_request_is_a_splice():
    assert_rejected(open_socket().receive(*EVENTS[:-1], *SECOND), "spliced_response")


@pytest.mark.parametrize(
    "terminal",
    [
        end_with("failed"),
        end_with("cancelled"),
        {"type": "response.error"},
        {"type": "error", "message": "Flat."},
        {"error": {"message": "Typeless."}},
    ],
)
def test_any_other_failure_becomes_the_protocols_error(terminal):
    socket = open_socket()
    assert_rejected(socket.receive(*EVENTS[:-1], terminal), "sse-machine")
    assert socket.connection.is_idle


@pytest.mark.parametrize("count", [0, len(EVENTS) - 1])
def test_a_providers_error_is_forwarded_unchanged(count):
    socket = open_socket()
    assert socket.receive(*EVENTS[:count], ERROR) == [
        *EVENTS[: min(count, FIRST_CALL_INDEX)],
        ERROR,
    ]
    assert socket.failures == ["provider_error"]


def test_a_failed_response_keeps_its_error_and_loses_its_output():
    failed = end_with("failed", error={"code": "context_length_exceeded", "message": "."})
    expected = {**failed, "response": {**failed["response"], "output": []}}
    assert open_socket().receive(*EVENTS[:-1], failed)[-1] == expected
    socket = open_socket(build_request(), build_request())
    in_stream = {**ERROR, "sequence_number": 9}
    assert socket.receive(*EVENTS[:-1], in_stream, failed)[-2:] == [in_stream, expected]
    assert socket.receive(*SECOND) == SECOND


def test_events_outside_a_response_are_forwarded_unless_they_may_have_a_call():
    socket = open_socket()
    limits, done = {"type": "codex.rate_limits"}, {"type": "response.done"}
    first = [limits, b"[DONE]", {"type": "response.metadata"}]
    assert socket.receive(*first, *EVENTS) == first + EVENTS
    assert socket.receive(done, ERROR, b"ping") == [done, ERROR, b"ping"]
    as_utf16 = json.dumps(EVENTS[-2]).encode("utf-16")
    assert socket.receive(*EVENTS[FIRST_CALL_INDEX:], as_utf16) == []
    assert socket.failures == [None]


def test_an_applications_own_socket_is_left_alone():
    messages = [{"answer": 1}, b"{not JSON", {"type": 5}]
    assert open_socket({"question": 1}, b"hello").receive(*messages) == messages


@pytest.mark.parametrize("events", [EVENTS, EVENTS[-1:]], ids=["complete", "terminal event alone"])
def test_a_response_without_a_request_is_validated(events):
    assert extract_calls(VirtualSocket().receive(*events)) == CALLS
    assert_rejected(VirtualSocket().receive(*events[:-1], end_with("incomplete")), "truncated")


@pytest.mark.parametrize(
    "message", [b'{"type": "respo', b'{"stream_id": 1, "delta": ' + b"[" * 9000, b'{"stream_id": 1']
)
def test_a_message_that_names_no_lane_rejects_each_response_in_progress(message):
    socket = open_socket(build_request(), build_request("a"))
    socket.receive(*EVENTS[:-1], *build_events(stream_id="a")[:-1])
    assert [each.get("stream_id") for each in socket.receive(message, message)] == [None, "a"]
    assert socket.receive(EVENTS[-1]) == [] and socket.connection.is_idle


def test_a_keep_alive_that_is_no_json_and_a_nan_reject_nothing():
    socket = open_socket()
    odd = {**EVENTS[4], "logprobs": [float("nan")]}
    output = socket.receive(*EVENTS[:4], b"ping", odd, *EVENTS[5:])
    assert (extract_text(output), extract_calls(output)) == (ANSWER.text, CALLS)


def test_after_an_early_rejection_the_rest_is_discarded_but_not_the_next_requests_error():
    socket = open_socket(limits=Limits(event_bytes=900))
    oversize = {**EVENTS[3], "delta": "", "obfuscation": "x" * 900}
    assert_rejected(socket.receive(*EVENTS[:4], oversize), "limit_exceeded")
    socket.send(build_request())
    assert socket.receive(*EVENTS[4:-1], ERROR) == [ERROR]
    assert socket.failures == ["limit_exceeded", "provider_error"]


def test_a_request_without_output_needs_no_answer():
    request = build_request(generate=False, tool_choice="required")
    events = build_events(Answer(output_tokens=0))
    assert open_socket(request, policy=Policy(require_answer=True)).receive(*events) == events


def test_a_steered_response_ends_incomplete_and_its_successor_inherits_its_request():
    socket = open_socket(policy=Policy(require_valid_arguments=True))
    steered = end_with("incomplete", incomplete_details={"reason": "steered"}, output=[])
    socket.send(STEER)
    assert socket.receive(EVENTS[0], ACCEPTED, steered) == [EVENTS[0], ACCEPTED, steered]
    assert not socket.connection.is_idle
    socket.send(build_request(tools=[{"type": "function", "name": "other"}]))
    assert socket.receive(*SECOND) == SECOND
    assert_rejected(socket.receive(*EVENTS), "invalid_arguments")


def test_a_pending_steer_follows_only_released_calls():
    socket = open_socket(build_request(), STEER)
    assert socket.receive(*EVENTS[:-1], ACCEPTED, EVENTS[-1], PENDING)[-1] == PENDING
    assert socket.connection.is_idle
    socket.send(build_request(), STEER)
    assert socket.receive(*SECOND[:-1], ACCEPTED, end_with("incomplete"), PENDING)[-1] != PENDING


@pytest.mark.parametrize("count", [0, len(EVENTS) - 2])
def test_a_commands_error_does_not_end_a_response(count):
    socket = open_socket({"type": "content_part_buffer.delete"}, build_request())
    output = socket.receive(*EVENTS[:count], ERROR, *EVENTS[count:])
    assert [each for each in output if each != ERROR] == EVENTS and ERROR in output


def test_an_answered_command_explains_no_error():
    socket = open_socket({"type": "content_part_buffer.delete"}, build_request())
    socket.receive({"type": "content_part_buffer.deleted"}, ERROR)
    assert socket.failures == ["provider_error"]


@pytest.mark.parametrize("count", [0, len(EVENTS) - 2])
def test_an_error_that_was_not_the_commands_ends_the_response_once(count):
    socket = open_socket({"type": "unanswered"}, build_request())
    assert socket.receive(*EVENTS[:count], ERROR)[-1] == ERROR
    socket.send(build_request())
    assert socket.receive(*SECOND) == SECOND
    assert socket.failures == ["provider_error", None]


def test_an_error_for_a_queued_request_does_not_end_the_current_response():
    socket = open_socket(build_request(), build_request())
    assert extract_calls(socket.receive(*EVENTS[:-2], ERROR, *EVENTS[-2:])) == CALLS
    assert socket.failures == ["provider_error", None] and socket.connection.is_idle


def test_two_errors_end_two_requests():
    socket = open_socket(build_request(), build_request())
    assert socket.receive(EVENTS[0], ERROR, ERROR) == [EVENTS[0], ERROR, ERROR]
    assert socket.failures == ["provider_error"] * 2 and socket.connection.is_idle


def test_a_close_during_another_steps_wait_stores_one_verdict():
    socket = open_socket(build_request("a"), {"type": "unanswered"}, build_request())
    socket.receive(ERROR)
    next(closing := socket.connection.close(None))
    next(sending := socket.connection.send(json.dumps(build_request()).encode()))
    next(sending)
    run_steps(closing)
    run_steps(sending)
    assert socket.failures == ["not_event_stream", "provider_error", "cancelled"]


def test_a_multi_agent_request_with_tools_is_unjudged():
    request = build_request(multi_agent={"enabled": True})
    assert open_socket(request).receive(*EVENTS[:-1]) == EVENTS[:-1]
    socket = VirtualSocket()
    socket.refusal = STOPPED
    assert_rejected(socket.send(request), "run_stopped")
    socket = open_socket(request, request, STEER)
    assert socket.receive(EVENTS[0], ERROR) == [EVENTS[0], ERROR] and socket.close() == []
    socket = open_socket(request, request)
    assert socket.receive(*EVENTS, *SECOND[:-1]) + socket.close() == EVENTS + SECOND[:-1]


def test_observe_forwards_everything_and_refuses_nothing():
    socket = open_socket(observe=True, limits=Limits(socket_responses=1))
    assert socket.send(build_request()) == []
    messages = [*EVENTS[:-1], end_with("incomplete"), b"{", *SECOND[:-1]]
    assert socket.receive(*messages) == messages and socket.close() == []
    assert socket.failures == ["truncated_by_provider", "missing_end_marker"]


def test_observe_may_change_only_between_responses():
    socket, truncated = open_socket(observe=True), [*EVENTS[:-1], end_with("incomplete")]
    socket.options = replace(socket.options, observe=False)
    with pytest.raises(ValueError, match="observe"):
        socket.send(build_request())
    assert socket.receive(*truncated) == truncated
    socket.send(build_request())
    assert_rejected(socket.receive(*truncated), "truncated")


def test_nothing_is_retried_and_the_error_says_so():
    socket = open_socket(retries=2, continue_text=True)
    assert socket.receive(EVENTS[0]) == [EVENTS[0]]
    assert_rejected(socket.receive(*EVENTS[1:-1]) + socket.close(), "not on a WebSocket")
    assert len(socket.verdicts) == 1


def test_silence_rejects_every_open_response_and_closes_the_socket():
    socket = VirtualSocket(timeouts=Timeouts(idle=10))
    assert socket.advance_clock(100) == []
    socket.send(build_request(), build_request("a"))
    assert socket.advance_clock(9) == []
    socket.connection.exclude_consumer_time(5)
    socket.connection.exclude_consumer_time(0)
    assert socket.advance_clock(5) == []
    assert len(socket.advance_clock(1)) == 2 and socket.connection.is_closed
    assert [verdict.cause for verdict in socket.verdicts] == ["idle", "idle"]


def test_a_response_without_progress_times_out_alone():
    requests = build_request(), build_request(), build_request("a")
    socket = open_socket(*requests, timeouts=Timeouts(progress=10))
    events = build_events(stream_id="a")
    socket.advance_clock(9)
    socket.receive(*events[:4])
    assert_rejected(socket.advance_clock(2), "timeout")
    assert socket.advance_clock(7) == []
    assert socket.receive(*EVENTS, *SECOND, *events[4:]) == SECOND + events[4:]


def test_a_request_that_times_out_before_it_is_numbered_is_not_sent():
    socket = VirtualSocket(timeouts=Timeouts(total=1))
    next(steps := socket.connection.send(json.dumps(build_request()).encode()))
    socket.now += 2
    with pytest.raises(RequestRefused):
        run_steps(steps)
    assert socket.failures == ["timeout"]


def test_a_request_that_is_withdrawn_after_its_rejection_keeps_that_verdict():
    socket = VirtualSocket()
    response = run_steps(socket.connection.send(json.dumps(build_request()).encode()))
    next(closing := socket.connection.close(Failure.READ_ERROR))
    run_steps(closing)
    run_steps(socket.connection.withdraw(response))
    assert socket.failures == ["read_error"]


def test_a_request_that_is_interrupted_or_not_sent_is_cancelled():
    socket, message = open_socket(build_request("a")), json.dumps(build_request()).encode()
    next(steps := socket.connection.send(message))
    steps.close()
    run_steps(socket.connection.withdraw(run_steps(socket.connection.send(message))))
    with pytest.raises(RequestRefused):
        run_steps(socket.connection.send(message, STOPPED))
    assert socket.failures == ["cancelled"] * 2


def test_all_records_are_submitted_before_an_abandoned_socket_waits():
    socket = open_socket(build_request(), build_request("a"), build_request("b"))
    socket.receive(*EVENTS[:-1])
    next(storing := socket.connection.receive(json.dumps(EVENTS[-1]).encode()))
    next(abandoning := socket.connection.abandon())
    assert socket.failures == [None, "cancelled", "cancelled", "cancelled"]
    run_steps(abandoning)
    run_steps(storing)
    assert not has_call_bytes(socket.take_output())


def test_a_response_that_is_withdrawn_and_abandoned_is_cancelled_once():
    socket = VirtualSocket()
    response = run_steps(socket.connection.send(json.dumps(build_request()).encode()))
    run_steps(socket.connection.abandon())
    run_steps(socket.connection.withdraw(response))
    assert socket.failures == ["cancelled"]


def test_a_successor_that_the_ledger_refuses_is_discarded():
    socket = open_socket()
    socket.receive(*EVENTS)
    socket.refusal = STOPPED
    assert_rejected(socket.receive(*SECOND), "run_stopped")


def test_a_request_past_the_lane_limit_is_refused_until_a_lane_is_free():
    socket = open_socket(build_request(), build_request("a"), limits=Limits(socket_lanes=2))
    assert_rejected(socket.send(build_request("b")), "socket_lanes", "b")
    socket.receive(*EVENTS)
    assert socket.send(build_request("b")) == []


def test_an_upstream_that_opens_lanes_without_end_is_disconnected():
    socket = VirtualSocket(limits=Limits(socket_lanes=2))
    socket.receive(*({**ACCEPTED, "stream_id": str(number)} for number in range(50)))
    assert len(socket.connection._lanes) <= 2
    socket.receive(*(add_lane(EVENTS[0], str(number)) for number in range(50)))
    assert socket.connection.is_closed


def test_a_refusal_follows_its_lanes_earlier_responses():
    socket = open_socket(limits=Limits(socket_responses=1))
    assert socket.send(build_request()) == []
    assert_rejected(socket.send(build_request()), "socket_responses")  # the queue is bounded too
    *events, error = socket.receive(*EVENTS)
    assert events == EVENTS and "socket_responses" in error["error"]["message"]


def test_past_the_byte_limit_only_the_largest_response_is_rejected():
    socket = open_socket(build_request(), build_request("a"), limits=Limits(socket_bytes=50_000))
    socket.receive(*EVENTS[:-1])
    large = Answer(tool_calls=[("remove", {"path": "x" * 60_000})], piece_size=500)
    assert_rejected(socket.receive(*build_events(large, "a")), "limit_exceeded", "a")
    assert extract_calls(socket.receive(EVENTS[-1])) == CALLS
    tools = [{"type": "function", "name": "f", "parameters": {"title": "x" * 60_000}}]
    assert_rejected(socket.send(build_request(tools=tools)), "socket_bytes")


@pytest.mark.parametrize("delta_size", [1, 5000], ids=["fast path", "general path"])
def test_nothing_follows_the_rejection_of_a_delta_with_an_error(delta_size):
    index = next(index for index, event in enumerate(EVENTS) if "delta" in event)
    delta = EVENTS[index] | {"delta": "x" * delta_size, "error": ERROR["error"]}
    output = open_socket().receive(*EVENTS[:index], delta, *EVENTS[index:])
    assert_rejected(output, "rate_limit_exceeded")
