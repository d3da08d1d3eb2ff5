import json

import pytest

from sse_machine.testing import Answer, Turn
from sse_machine.testing._socket import ScriptedSocket, SocketEnding
from tests.sockets import ANSWER, VirtualSocket, build_events, build_request, has_call_bytes


def run_response(server, *messages):
    for message in messages:
        server.receive(json.dumps(message).encode())
    actions = server.poll(0)
    while server.wake_at <= 0:
        actions += server.poll(0)
    return actions


def test_lanes_take_turns_and_a_request_without_output_plays_no_turn():
    turns = iter([Turn(ANSWER)] * 2)
    requests = build_request("a"), build_request("b"), build_request("b", generate=False)
    events = [*map(json.loads, run_response(ScriptedSocket(lambda _: next(turns)), *requests))]
    assert [event["stream_id"] for event in events[:4]] == ["a", "b", "a", "b"]
    assert [event for event in events if event["stream_id"] == "a"] == build_events(ANSWER, "a")
    assert events[-1]["response"]["output"] == []


@pytest.mark.parametrize(
    ("ending", "expected"),
    [("clean", "CLOSE"), ("dirty", "DISCONNECT"), ("goaway", "DISCONNECT"), ("reset", "RESET")],
)
def test_a_truncated_turn_ends_the_socket(ending, expected):
    server = ScriptedSocket(lambda _: Turn(ANSWER, marker=False, ending=ending))
    assert run_response(server, build_request())[-1] is SocketEnding[expected]


def test_a_steer_ends_a_response_and_starts_its_successor():
    turns = iter([Turn(ANSWER, cut_at_event=4, ending="stall"), Turn(Answer("No."))])
    server = ScriptedSocket(lambda _: next(turns))
    steer = {"type": "response.steer", "previous_response_id": "resp_scripted"}
    run_response(server, build_request())
    kinds = [json.loads(each)["type"] for each in run_response(server, steer)]
    assert kinds[:3] == ["response.steer.accepted", "response.incomplete", "response.created"]
    kinds = [json.loads(each)["type"] for each in run_response(server, steer, {"type": "other"})]
    assert kinds == ["response.steer.failed", "error"]


def test_every_malformed_form_is_rejected_on_a_socket():
    for form in ANSWER.damaged("responses"):
        socket, turn = VirtualSocket(), Turn(b": ping\n\n" + form.body)
        socket.send(build_request())
        actions = run_response(ScriptedSocket(lambda _, turn=turn: turn), build_request())
        output = socket.receive(*(each for each in actions if isinstance(each, bytes)))
        output += socket.close()
        assert not (socket.verdicts[0].ok or has_call_bytes(output)), form.name
        assert [event["type"] for event in output].count("error") == 1, form.name
