"""Recorded Responses sockets from a directory beside the project, complete and truncated."""

import json
import threading
from collections import defaultdict

import pytest
from websockets.sync.client import connect
from websockets.sync.server import serve

from io_bindings.guard import install
from tests.sockets import VirtualSocket, has_call_bytes
from tests.support import ROOT

RECORDINGS = sorted((ROOT.parent / "shared" / "websocket").glob("*.jsonl"))
pytestmark = pytest.mark.parametrize("path", RECORDINGS, ids=lambda path: path.stem)


def load_entries(path):
    return [json.loads(line) for line in path.read_text().splitlines()][1:]


def group_by_lane(events):
    lanes = defaultdict(list)
    for event in events:
        lanes[event.get("stream_id")].append(event)
    return lanes


def replay(socket, entries):
    output = []
    for entry in entries:
        output += (
            socket.send(entry["send"]) if "send" in entry else socket.receive(entry["receive"])
        )
    return output


def test_each_lane_gets_the_recorded_events(path):
    entries = load_entries(path)
    socket = VirtualSocket()
    expected = group_by_lane(entry["receive"] for entry in entries if "receive" in entry)
    assert group_by_lane(replay(socket, entries) + socket.close()) == expected
    assert len(socket.verdicts) == sum("send" in entry for entry in entries)


def test_a_truncation_anywhere_delivers_no_call_of_an_open_response(path):
    entries = load_entries(path)
    for count in range(len(entries)):
        socket = VirtualSocket()
        for events in group_by_lane(replay(socket, entries[:count]) + socket.close()).values():
            assert events[-1]["type"] in ("response.completed", "response.incomplete", "error")
            while events and events[-1]["type"] != "response.completed":
                assert not has_call_bytes(events.pop())


def test_the_guard_changes_nothing_for_a_real_client(path):
    entries = load_entries(path)

    def run_response(socket):
        for entry in entries:
            socket.recv() if "send" in entry else socket.send(json.dumps(entry["receive"]))

    with serve(run_response, "127.0.0.1", 0) as server, install() as installed:
        threading.Thread(target=server.serve_forever).start()
        with connect(f"ws://127.0.0.1:{server.socket.getsockname()[1]}/v1/responses") as socket:
            requests = [entry["send"] for entry in entries if "send" in entry]
            for request in requests:
                socket.send(json.dumps(request))
            events = [json.loads(message) for message in socket]
    received = (entry["receive"] for entry in entries if "receive" in entry)
    assert installed.judged == len(requests)
    without_keep_alives = (
        group_by_lane(each for each in side if each["type"] != "response.in_progress")
        for side in (events, received)
    )
    assert next(without_keep_alives) == next(without_keep_alives)
