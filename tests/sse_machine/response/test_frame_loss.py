"""Lines that show a lost frame reject a response where the frame may belong to a call."""

import pytest

from sse_machine.testing import Answer
from tests.sse_machine.validator.cases import build_request
from tests.support import (
    CONTRACT,
    DONE,
    FINISH,
    HTTP2,
    STOP,
    USAGE,
    call,
    fragment,
    text,
    validate_response,
)

ANSWER = Answer(tool_calls=[("remove", {"path": "/srv/tmp/cache"})], piece_size=2)
TRACES = {
    "event_without_data": lambda name, data: name + b"\n",
    "non_field_line": lambda name, data: name + data[data.rindex(b"{") + 1 :],
    "absorbed_data_line": lambda name, data: name + b": keep-alivedata:" + data,
}
HARMLESS_LINES = [
    b"event: ping\n\n",
    b"event: keep_alive\n\n",
    b"keep-alive\n\n",
    b" \n\n",
    b': metadata: {"cost": 1}\n\n',
    b"id: 7\n\n",
]


@pytest.mark.parametrize("dialect", ["chat", "messages", "responses", "interactions", "cohere"])
@pytest.mark.parametrize("rule", TRACES)
def test_a_lost_argument_fragment_is_rejected(dialect, rule):
    events = ANSWER.events(dialect)
    index = next(index for index, each in enumerate(events) if b'"tm"' in each or b'"mp"' in each)
    name, _, data = events[index].partition(b"data:")
    events[index] = TRACES[rule](name or b"event: message\n", data)
    verdict = validate_response(*events, request=build_request(dialect))
    assert verdict.retryable
    # Responses restates the arguments, so an earlier rule sees the loss.
    assert verdict.observation.rule == ("restatement_mismatch" if dialect == "responses" else rule)


@pytest.mark.parametrize("line", HARMLESS_LINES)
def test_a_keep_alive_among_fragments_is_accepted(line):
    assert validate_response(call('{"path": '), line, fragment('"/a"}'), FINISH, DONE).tool_calls


@pytest.mark.parametrize("dialect", ["chat", "messages"])
def test_event_names_that_a_blank_line_separates_from_their_data_are_accepted(dialect):
    events = [
        each if each.startswith(b"event") else b"event: message\n" + each
        for each in ANSWER.events(dialect)
    ]
    events = [each.replace(b"\ndata:", b"\n\ndata:") for each in events]
    assert validate_response(*events, request=build_request(dialect)).tool_calls
    index = next(index for index, each in enumerate(events) if b'"tm"' in each or b'"mp"' in each)
    events[index] = events[index].partition(b"data:")[0]
    assert (
        validate_response(*events, request=build_request(dialect)).observation.rule
        == "event_without_data"
    )


@pytest.mark.parametrize(
    "trace",
    [
        call().removeprefix(b"data: "),
        call()[-9:],
        b": ping" + call(),
        b"id: 1" + call(),
        b"event: message\n\n",
    ],
)
def test_a_line_that_may_have_contained_the_only_call_is_rejected_if_tools_are_declared(trace):
    events = text("Hi"), trace, STOP, DONE
    assert validate_response(*events).failure == "invalid_frame"
    assert validate_response(*events, request=build_request("chat", functions=())).ok


@pytest.mark.parametrize("line", [b"warming up\n\n", b'{"queue": 3}\n\n', b"event: status\n\n"])
def test_a_line_that_cannot_have_contained_a_call_is_accepted_in_text(line):
    assert validate_response(text("Hi"), line, STOP, DONE).ok


def test_a_line_after_the_finish_reason_counts_only_if_fragments_follow():
    assert validate_response(call(), FINISH, b"done\n\n", DONE).ok
    events = call('{"path": '), FINISH, b"done\n\n", fragment('"/a"}'), DONE
    assert validate_response(*events).observation.rule == "non_field_line"


def test_no_contract_releases_a_stream_with_a_lost_frame():
    events = call('{"path": '), b"dat\n\n", fragment('"/a"}'), FINISH, USAGE
    assert (
        validate_response(*events, head=HTTP2, contracts=[CONTRACT]).observation.contract_check
        == "C7"
    )
