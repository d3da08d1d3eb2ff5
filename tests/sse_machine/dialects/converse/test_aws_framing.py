"""AWS's binary frames: what is read, what is refused, and how botocore parses ours."""

import base64
import json
import tracemalloc
from unittest.mock import Mock

import pytest
from botocore.eventstream import EventStreamBuffer

from sse_machine import Failure, Limits, ResponseHead, StreamMachine
from sse_machine._framing import aws
from sse_machine._framing.aws import CHUNK_STREAM, EVENT_STREAM
from sse_machine._framing.framing import Mark
from tests.sse_machine.dialects.converse.events import (
    COMPLETE_CALL,
    END_EVENTS,
    REQUEST,
    START_EVENT,
    build_delta,
    build_event,
    build_frame,
    build_prelude,
    encode_headers,
    validate_response,
)
from tests.support import run_response, split_into_bytes

NAME = encode_headers(event_type="e")
CORRUPT, TRUNCATED = (Mark.CORRUPT, b""), (Mark.TRUNCATED, b"")


def parse_frames(body, framing=EVENT_STREAM, limit=10**6):
    """Up to the first frame that ends the reading, and the same however the body is split."""
    results = []
    for reads in (
        ([body], split_into_bytes(body), [body[:20], body[20:]]) if len(body) < 999 else ([body],)
    ):
        framer = framing.framer(limit)
        frames = [each for read in reads for each in framer.feed(read)] + framer.end()
        fatal = [
            index
            for index, each in enumerate(frames)
            if each[:1] in ((Mark.CORRUPT,), (Mark.OVERSIZE,))
        ]
        results.append(frames[: fatal[0] + 1] if fatal else frames)
    assert results == results[:1] * len(results)
    return results[0]


def test_headers_of_every_type_are_skipped():
    sizes = {0: 0, 1: 0, 2: 1, 3: 2, 4: 4, 5: 8, 8: 8, 9: 16}
    headers = b"".join(bytes([1, 97 + kind, kind]) + b"\xff" * size for kind, size in sizes.items())
    headers += b"\x01z\x06\x01\x02" + b"\xff" * 258
    assert parse_frames(build_frame(headers + NAME, b"1") + build_frame(NAME + headers, b"")) == [
        (b"e", b"1"),
        (b"e", b""),
    ]


@pytest.mark.parametrize(
    "corrupt",
    [
        build_frame(NAME + NAME),
        build_frame(NAME[:-1]),
        build_frame(NAME + b"\x01a"),
        build_frame(NAME + b"\x01a\x0a"),
        build_frame(NAME + b"\x01a\x04\0"),
        build_frame(NAME + b"\x01a\x07\0"),
        build_prelude(15, 0),
        build_prelude(20, 5),
        build_prelude(200_000, 128 * 1024 + 1),
    ],
)
def test_a_frame_that_contradicts_itself_is_corrupt(corrupt):
    assert parse_frames(corrupt) == [CORRUPT]
    assert parse_frames(build_frame(NAME) + corrupt) == [(b"e", b"{}"), CORRUPT]


def test_the_longest_headers_are_waited_for():
    assert parse_frames(build_prelude(200_000, 128 * 1024)) == [TRUNCATED]


def test_any_changed_bit_is_an_invalid_frame():
    body = COMPLETE_CALL + END_EVENTS
    for index in range(len(body)):
        malformed = body[:index] + bytes([body[index] ^ 1 << index % 8]) + body[index + 1 :]
        assert run_response([malformed], REQUEST)[-1].failure == "invalid_frame"


def test_an_end_inside_any_frame_is_a_truncation():
    for size in range(1, len(START_EVENT)):
        assert parse_frames(START_EVENT[:size]) == [TRUNCATED]
    assert parse_frames(build_frame(NAME) + b"text") == [(b"e", b"{}"), TRUNCATED]
    assert parse_frames(build_frame(NAME) + b"text that fills a prelude") == [
        (b"e", b"{}"),
        CORRUPT,
    ]
    assert parse_frames(b"") == []


def test_a_frame_is_given_as_soon_as_its_last_byte_has_come():
    framer = EVENT_STREAM.framer(999)
    for each in (build_frame(NAME, b"x" * 50), build_frame(b"", b""), build_frame(NAME)):
        assert [len(framer.feed(byte)) for byte in split_into_bytes(each)] == [0] * (
            len(each) - 1
        ) + [1]


def test_a_frame_that_claims_too_much_is_refused_from_its_prelude():
    machine = StreamMachine(REQUEST, limits=Limits(event_bytes=len(START_EVENT)))
    assert machine.feed(START_EVENT) == []
    [verdict] = machine.feed(build_prelude(len(START_EVENT) + 1, 0))
    assert (verdict.failure, verdict.cause) == ("limit_exceeded", "event_bytes")
    assert parse_frames(build_frame(NAME) + build_prelude(2**32 - 1, 0)) == [
        (b"e", b"{}"),
        (Mark.OVERSIZE, b""),
    ]


@pytest.mark.parametrize(
    ("body", "failure"),
    [
        (b"<html>\n<body>Sign in</body>\n</html>", "not_event_stream"),
        (b"OK", "not_event_stream"),
        (b'{"output": {"message": {"content": []}}}', "not_event_stream"),
        (b'{\n "error": {"message": "Down."}\n}', "provider_error"),
    ],
)
def test_text_in_place_of_frames(body, failure):
    assert validate_response(body).failure == failure


@pytest.mark.parametrize(
    "read",
    [
        lambda _: b"text " * 4000,
        lambda number: build_frame(encode_headers(event_type=f"{number:9000}")),
    ],
)
def test_unbounded_input_is_not_kept(read):
    framer = EVENT_STREAM.framer(10**6)
    tracemalloc.start()
    try:
        for number in range(200):
            framer.feed(read(number))
        assert tracemalloc.get_traced_memory()[1] < 10**6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("headers", "payload", "code", "message", "retryable"),
    [
        (
            {"exception_type": "throttlingException"},
            b'{"message": "M"}',
            "throttlingException",
            "M",
            True,
        ),
        (
            {"exception_type": "validationException"},
            b'{"Message": "M"}',
            "validationException",
            "M",
            False,
        ),
        ({"exception_type": "x"}, b'{"originalMessage": "M"}', "x", "M", True),
        ({"exception_type": "x"}, b"M\xff", "x", "M\ufffd", True),
        ({"exception_type": "x"}, b"[" * 5000, "x", "[" * 5000, True),
        ({}, b"", None, None, True),
        ({"message_type": "error", "error_code": "C", "error_message": "M"}, b"", "C", "M", True),
        (
            {"message_type": "event", "event_type": "anException"},
            b'{"message": "M"}',
            "anException",
            "M",
            True,
        ),
    ],
    ids=lambda value: str(value)[:20],
)
def test_an_exception_or_an_error(headers, payload, code, message, retryable):
    error = build_frame(encode_headers(**{"message_type": "exception", **headers}), payload)
    verdict = validate_response(COMPLETE_CALL, error, END_EVENTS)
    assert (verdict.failure, verdict.retryable) == (Failure.PROVIDER_ERROR, retryable)
    assert (verdict.provider_error.code, verdict.provider_error.message) == (code, message)


def test_an_error_has_the_name_that_the_writer_knows_it_by():
    error = build_frame(
        encode_headers(message_type="error", error_code="C?").replace(b"?", b"\xff"), b""
    )
    [(name, data)] = parse_frames(error)
    assert (name, json.loads(data)["error"]["type"]) == (b"error", "C\ufffd")


def test_headers_that_repeat_are_parsed_once(monkeypatch):
    parse = Mock(wraps=aws._parse_headers)
    monkeypatch.setattr(aws, "_parse_headers", parse)
    frames = EVENT_STREAM.framer(999).feed(
        (build_frame(NAME) + build_frame(encode_headers(event_type="f"))) * 9
    )
    assert (frames, parse.call_count) == ([(b"e", b"{}"), (b"f", b"{}")] * 9, 2)


def test_text_is_looked_immediately_however_many_reads_follow(monkeypatch):
    checksum = Mock(wraps=aws.crc32)
    monkeypatch.setattr(aws, "crc32", checksum)
    framer = EVENT_STREAM.framer(999)
    assert [framer.feed(b"some more text") for _ in range(9)] == [[]] * 9
    assert (framer.end(), checksum.call_count) == (
        [(Mark.NON_FIELD_LINE, b"some more text" * 9)],
        1,
    )


def test_frames_that_are_no_events():
    skipped = build_event("initial-response") + EVENT_STREAM.comment + build_frame(b"", b"")
    assert (
        validate_response(skipped, COMPLETE_CALL, build_event("novelty"), END_EVENTS).state
        == "released"
    )
    assert (
        validate_response(COMPLETE_CALL, build_frame(b"", b'{"delta": {}}'), END_EVENTS).cause
        == "fragments"
    )
    assert parse_frames(skipped, CHUNK_STREAM) == [(Mark.COMMENT, b"")] * 2 + [
        (Mark.NON_FIELD_LINE, b"")
    ]


def build_chunk_frame(payload):
    return build_frame(encode_headers(event_type="chunk"), payload)


@pytest.mark.parametrize("more", [{}, {"p": "abc"}, {"p": 1}, {"novel": {"a": []}}])
def test_a_chunk_is_unwrapped(more):
    payload = json.dumps({"bytes": base64.b64encode(b"\xff\xff?").decode(), **more})
    body = build_chunk_frame(payload.replace("/", "\\/").encode())
    assert parse_frames(body * 2 + body[:5], CHUNK_STREAM) == [
        b"\xff\xff?",
        b"\xff\xff?",
        TRUNCATED,
    ]


@pytest.mark.parametrize(
    "payload",
    [
        b"",
        b"{}",
        b'{"bytes": "e30!"}',
        b'{"bytes": 5}',
        b'{"a": %b, "bytes": ""}' % (b"[" * 50 + b"]" * 50),
    ],
)
def test_a_chunk_that_contains_no_event_is_corrupt(payload):
    assert parse_frames(build_chunk_frame(payload), CHUNK_STREAM) == [CORRUPT]


def test_a_converse_stream_is_never_ok_as_messages():
    head = ResponseHead(200, "1.1", {"content-type": CHUNK_STREAM.media_type})
    verdict = run_response(
        [START_EVENT + build_delta(text="Hi") + END_EVENTS], None, dialect="messages", head=head
    )[-1]
    assert (verdict.failure, verdict.cause) == ("not_event_stream", "dialect")


def parse_with_botocore(body):
    buffer = EventStreamBuffer()
    buffer.add_data(body)
    return [(message.headers, message.payload) for message in buffer]


def test_botocore_reads_what_is_written():
    def build_headers(kind, name):
        return {f":{kind}-type": name, ":content-type": "application/json", ":message-type": kind}

    def build_error(code, message):
        return b"error", json.dumps({"error": {"type": code, "message": message}}).encode()

    assert parse_with_botocore(EVENT_STREAM.encode([(b"e", b"{}")])) == [
        (build_headers("event", "e"), b"{}")
    ]
    assert (
        parse_with_botocore(CHUNK_STREAM.encode([(b"e", b"{}"), b"{}"]))
        == [(build_headers("event", "chunk"), b'{"bytes":"e30="}')] * 2
    )
    for framing in (EVENT_STREAM, CHUNK_STREAM):
        errors = [
            build_error("anException", "M"),
            build_error(None, "\ud83d" + "\U0001f600" * 9000),
        ]
        error_headers = {":error-code": "", ":error-message": "?" + "\U0001f600" * 8190}
        assert parse_with_botocore(framing.encode(errors)) == [
            (build_headers("exception", "anException"), b'{"message": "M"}'),
            ({**error_headers, ":message-type": "error"}, b""),
        ]
