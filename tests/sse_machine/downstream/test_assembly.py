"""What the official SDKs assemble behind the guard, from streams that they would misread."""

import gzip
import json
import zlib

import pytest

from sse_machine.testing import Answer
from tests.sse_machine.downstream import streams as s
from tests.sse_machine.downstream.assembly import (
    assemble_calls,
    build_scripted_client,
    deliver,
    get_validated_calls,
)
from tests.support import DIALECTS

RESPONSE = Answer(
    "On it.", thinking="Hm.", tool_calls=[("wipe", {"path": "/a"}), ("pay", {"n": 15})]
)


@pytest.mark.parametrize(
    ("dialect", "name"),
    [(dialect, name) for dialect in DIALECTS for name in s.NON_CANONICAL[dialect]],
)
def test_the_sdk_assembles_the_validated_calls_from_non_canonical_fragments(dialect, name):
    client, verdicts = build_scripted_client([s.NON_CANONICAL[dialect][name]])
    expected = [("a", "delete_files", json.loads(s.FIRST)), ("b", "transfer", json.loads(s.SECOND))]
    assert assemble_calls(client, dialect) == get_validated_calls(verdicts[0]) == expected


_HALVES = '{"path": "\ud83d', '\ude00"}'
_SMILE = s.item("a", "f", '{"path": "\U0001f600"}')
_CUSTOM = {"type": "custom_tool_call", "id": "ct", "call_id": "a", "name": "f", "input": "ls -l"}
_SHELL = {"type": "local_shell_call", "id": "ls", "call_id": "a", "action": {"command": ["ls"]}}
_BLANK = s.item("a", "f", "")
_FREE_TEXT = {"index": 0, "id": "a", "type": "custom", "custom": {"name": "f", "input": "ls -l"}}


@pytest.mark.parametrize(
    ("dialect", "body", "arguments"),
    [
        (
            "chat",
            s.chat(s.chunk(s.fragment(0, _HALVES[0], "a", "f"), s.fragment(0, _HALVES[1]))),
            {"path": "\U0001f600"},
        ),
        ("messages", s.messages(*s.block(0, s.use("a", "f"), *_HALVES)), {"path": "\U0001f600"}),
        (
            "responses",
            s.responses(*s.build_call_events(0, _SMILE, *_HALVES), final=[_SMILE]),
            {"path": "\U0001f600"},
        ),
        ("chat", s.chat(s.chunk(s.fragment(0, "", "a", "f"))), {}),
        ("chat", s.chat(s.chunk(s.fragment(0, "null", "a", "f"))), {}),
        ("messages", s.messages(*s.block(0, s.use("a", "f"), "")), {}),
        ("messages", s.messages(*s.block(0, s.use("a", "f"), "null")), {}),
        ("responses", s.responses(*s.build_call_events(0, _BLANK), final=[_BLANK]), {}),
        ("chat", s.chat(s.chunk(_FREE_TEXT)), "ls -l"),
        ("chat", s.chat(s.chunk({**_FREE_TEXT, "index": 3})), "ls -l"),
        ("responses", s.responses(*s.build_call_events(0, _CUSTOM), final=[_CUSTOM]), "ls -l"),
        ("responses", s.responses(final=[_CUSTOM]), "ls -l"),
        ("responses", s.responses(s.item_event("done", 0, _SHELL), final=()), None),
    ],
)
def test_split_pairs_empty_arguments_and_other_kinds_of_call(dialect, body, arguments):
    tool = {"name": "f", "function": {"name": "f"}, "input_schema": {"type": "object"}}
    client, verdicts = build_scripted_client([body])
    calls = assemble_calls(client, dialect, body={"tools": [tool]})
    assert calls == get_validated_calls(verdicts[0])
    assert [call[2] for call in calls] == [arguments]


@pytest.mark.parametrize(
    "twice",
    [
        ('"index": 0', '"index": 7, "index": 0'),
        ('"index": 0', '"index": 0, "index": 7'),
        ('"index": 0', '"index": 0, "index": "x"'),
        ('"type": "content_block_delta"', '"type": "ping", "type": "content_block_delta"'),
        ('"type": "content_block_delta"', '"type": "content_block_delta", "type": "ping"'),
        ('"type": "content_block_delta"', '"type": "content_block_delta", "type": "message_stop"'),
        ('"type": "content_block_start"', '"type": "content_block_start", "type": 5'),
        ('"type": "input_json_delta"', '"type": "input_json_delta", "type": "text_delta"'),
        ('"type": "text_delta"', '"type": "text_delta", "type": "input_json_delta"'),
        ("}}", '}, "index": 7}'),
    ],
)
def test_a_second_type_or_index_in_an_event_gives_a_verdict_and_no_other_error(twice):
    events = Answer("On it, as you wish.", tool_calls=RESPONSE.tool_calls).events("messages")
    old, new = (each.replace(" ", "").encode() for each in twice)
    events = [each.replace(b'": ', b'":') for each in events]
    event_indexes = [event_index for event_index, event in enumerate(events) if old in event]
    assert event_indexes
    for event_index in event_indexes:
        reads = [
            *events[:event_index],
            events[event_index].replace(old, new, 1),
            *events[event_index + 1 :],
        ]
        client, verdicts = build_scripted_client(reads)
        received = deliver(client, "messages")
        assert (b"wipe" in received) == bool(verdicts[0].tool_calls)
        if verdicts[0].tool_calls:
            assert assemble_calls(
                build_scripted_client(reads)[0], "messages"
            ) == get_validated_calls(verdicts[0])


@pytest.mark.parametrize(
    ("coding", "encode", "failure"),
    [
        ("gzip", gzip.compress, None),
        ("gzip", lambda body: gzip.compress(body[:-14])[:-8], "read_error"),
        ("deflate", zlib.compress, None),
        ("deflate", bytes, "read_error"),
        ("unheard-of", bytes, None),
        ("unheard-of", zlib.compress, "not_event_stream"),
    ],
)
def test_encodings(coding, encode, failure, no_keep_alives):
    headers = {"content-encoding": coding}
    client, verdicts = build_scripted_client([encode(RESPONSE.stream())], headers=headers)
    received, [verdict] = deliver(client, "chat"), verdicts
    assert verdict.failure == failure
    assert (received == RESPONSE.stream()) == (failure is None)
