import pickle

import pytest

from sse_machine import (
    Failure,
    Limits,
    ResponseHead,
    State,
    StreamMachine,
    StreamRejected,
    TextDelta,
    ThinkingDelta,
    Timeouts,
    ToolProgress,
)
from tests.support import (
    DONE,
    FINISH,
    HTTP2,
    REQUEST,
    SECRET,
    STOP,
    USAGE,
    call,
    chunk,
    data,
    fragment,
    run_response,
    text,
    validate_response,
)


def test_states_and_events_in_order():
    machine = StreamMachine(REQUEST, dialect="messages")  # the request's dialect wins
    assert machine.feed(b"") == [] and machine.state is State.AWAITING_RESPONSE
    assert machine.begin(HTTP2) == [] and machine.state == "streaming"
    assert machine.feed(chunk({"reasoning": "Hm"})) == [ThinkingDelta("Hm")]
    assert machine.feed(memoryview(text("Hi"))) == [TextDelta("Hi")]
    assert machine.feed(call("{", index=7) + fragment("}", index=7)) == [
        ToolProgress(0, "remove", "{"),
        ToolProgress(0, "remove", "}"),
    ]
    assert machine.feed(FINISH) == [] and machine.state == "finish_seen"
    assert machine.verdict is None
    assert machine.feed(DONE + b"data: junk\n\n") == [machine.verdict]
    assert machine.state == machine.verdict.state == "released"


def test_a_terminal_state_never_changes():
    machine = StreamMachine()
    [verdict] = machine.feed(STOP + DONE)
    later = [machine.begin(HTTP2), machine.feed(call()), machine.end(), machine.cancel()]
    assert [*later, machine.fail(Failure.TIMEOUT)] == [[]] * 5
    assert machine.verdict is verdict and machine.state == "completed"


def test_to_dict_has_every_field():
    head = ResponseHead(200, "HTTP/1.1", [(b"Transfer-Encoding", b"chunked")])
    body = text("Hi") + call() + FINISH + USAGE + DONE
    assert run_response([body], head=head)[-1].to_dict() == {
        "state": "released",
        "failure": None,
        "cause": None,
        "error": None,
        "stream_complete": True,
        "completion_basis": "done_marker",
        "finish_reason": "tool_calls",
        "text": "Hi",
        "thinking": "",
        "refusal": "",
        "tool_calls": [
            {
                "id": "c1",
                "name": "remove",
                "kind": "function",
                "arguments": {"path": "/a"},
                "raw_arguments": '{"path": "/a"}',
                "namespace": None,
            }
        ],
        "usage": {
            "input_tokens": 12,
            "output_tokens": 5,
            "total_tokens": None,
            "cached_tokens": None,
            "reasoning_tokens": None,
        },
        "provider_error": None,
        "retryable": False,
        "retry_after": None,
        "response_id": None,
        "provider_fields": {},
        "attempts": 1,
        "continued": False,
        "observation": {
            "read_outcome": "done_marker",
            "http_status": 200,
            "tail_event_kind": "done_literal",
            "tail_event_count": 5,
            "finish_class": "tool_calls",
            "finish_count": 1,
            "fragments_after_finish": False,
            "multiple_choices": False,
            "usage_present": True,
            "tool_call_count": 1,
            "completion_basis": "done_marker",
            "contract_check": None,
            "rule": None,
            "body_boundary": {
                "protocol_class": "http1",
                "framing_class": "chunked",
                "declared_length_known": False,
                "bytes_read": len(body),
                "bytes_saturated": False,
                "eof_seen": False,
                "length_relation": "unknown",
                "uncompressed": False,
            },
        },
    }


@pytest.mark.parametrize(
    ("ending", "state", "failure", "outcome", "retryable"),
    [
        (StreamMachine.end, "rejected", "missing_end_marker", "clean_eof", True),
        (StreamMachine.cancel, "cancelled", "cancelled", "cancelled", False),
        (lambda m: m.fail("read_error"), "rejected", "read_error", "read_error", True),
        (lambda m: m.fail(Failure.TIMEOUT, "idle"), "rejected", "timeout", "timeout", True),
        (lambda m: m.fail("connect_error", "name"), "rejected", "connect_error", "not_read", True),
    ],
)
def test_a_rejection_keeps_all_but_the_tools(ending, state, failure, outcome, retryable):
    thinking = chunk({"reasoning": SECRET})
    verdict = validate_response(thinking, text(SECRET), call(), FINISH, USAGE, ending=ending)
    assert (verdict.state, verdict.failure, verdict.retryable) == (state, failure, retryable)
    assert verdict.observation.read_outcome == outcome and not verdict.tool_calls
    assert (verdict.text, verdict.thinking, verdict.finish_reason) == (SECRET, SECRET, "tool_calls")
    assert verdict.usage.input_tokens == 12
    for use in (verdict.raise_for_failure, verdict.to_messages):
        with pytest.raises(StreamRejected) as raised:
            use()
        assert pickle.loads(pickle.dumps(raised.value)).verdict == verdict
        assert str(raised.value) == f"{failure}: {verdict.error}; no tool ran"


def test_repr_contains_no_content():
    failed = validate_response(data({"error": {"message": SECRET, "code": SECRET}}))
    assert repr(failed) == "<Verdict rejected: provider_error>"
    assert SECRET not in repr(failed.provider_error)
    assert (
        repr(validate_response(text(SECRET), call(), FINISH, DONE))
        == "<Verdict released: 1 tool calls>"
    )


def test_changing_a_copy_does_not_change_the_verdict():
    verdict = validate_response(call(), FINISH, DONE)
    verdict.to_messages()[0]["tool_calls"].clear()
    verdict.to_dict()["tool_calls"][0]["arguments"].clear()
    assert verdict.to_messages()[0]["tool_calls"] and verdict.tool_calls[0].arguments


def start_machine():
    machine = StreamMachine()
    machine.feed(b":")
    return machine


@pytest.mark.parametrize(
    ("invalid_input", "error"),
    [
        (lambda: start_machine().begin(HTTP2), RuntimeError),
        (lambda: start_machine().feed("text"), TypeError),
        (lambda: start_machine().feed(5), TypeError),
        (lambda: start_machine().fail(Failure.INVALID_FRAME), ValueError),
        (lambda: start_machine().fail(Failure.TIMEOUT, "free text"), ValueError),
        (lambda: StreamMachine(dialect="soap"), ValueError),
        (lambda: ResponseHead("200", "2", {}), TypeError),
        (lambda: Limits(depth=0), ValueError),
        (lambda: Limits(depth=100_000), ValueError),
        (lambda: Timeouts(idle=-1), ValueError),
    ],
)
def test_invalid_use_raises(invalid_input, error):
    with pytest.raises(error):
        invalid_input()
