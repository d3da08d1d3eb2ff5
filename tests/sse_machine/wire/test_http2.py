from unittest.mock import Mock

import pytest
from h2.connection import H2Connection
from h2.exceptions import InvalidBodyLengthError

from sse_machine import Http2Connection, Limits, Request, StreamMachine
from tests import frames
from tests.frames import END, END_STREAM, OK, RESET, body, frame, goaway, headers, settings
from tests.support import (
    BASE_URL,
    CONTRACT,
    DONE,
    FINISH,
    REQUEST,
    STOP,
    USAGE,
    call,
    normalize_events,
    split_into_bytes,
)

COMPLETE_CALL = call() + FINISH + USAGE
TRAILERS = headers(("a", "b"), flags=END_STREAM)
INITIAL_WINDOW_SIZE, MAX_CONCURRENT_STREAMS = 4, 3


def start_connection(request=REQUEST, **options):
    connection = Http2Connection()
    connection.start(StreamMachine(request, contracts=[CONTRACT], **options))
    return connection


def receive_response(wire, **options):
    """The verdict and the connection. The events must not depend on the split."""
    outcomes = []
    for reads in (split_into_bytes(wire), [wire]):
        connection = start_connection(**options)
        connection.data_to_send()
        events = [event for read in reads for event in connection.feed(read)]
        outcomes.append(normalize_events(events))
    assert outcomes[0] == outcomes[1]
    return events[-1], connection


def build_sized_head(length):
    return settings() + headers((":status", "200"), ("content-length", str(length)))


def build_padded_frame(data, flags=0):
    return frame(frames.DATA, b"\xff" + data + bytes(255), frames.PADDED | flags)


RELEASED = {
    "END_STREAM": (OK + body(COMPLETE_CALL) + END, True),
    "trailers": (OK + body(COMPLETE_CALL) + TRAILERS, True),
    "early hints": (
        settings() + headers((":status", "103")) + OK + body(COMPLETE_CALL) + END,
        True,
    ),
    "a reset after the end": (OK + body(COMPLETE_CALL) + END + RESET, True),
    "extension frames": (OK + frame(0xC, stream=0) + frame(0x10) + body(COMPLETE_CALL) + END, True),
    "a split header block": (
        settings()
        + frame(frames.HEADERS)
        + frame(frames.CONTINUATION, b"\x88", frames.END_HEADERS)
        + build_padded_frame(COMPLETE_CALL, END_STREAM),
        True,
    ),
    "a graceful GOAWAY": (OK + goaway(1) + frames.A_PING + body(COMPLETE_CALL) + END, False),
    "a bad frame after the end": (OK + body(COMPLETE_CALL) + END + frame(frames.PING), False),
    "a bad frame after the terminal event": (
        OK + body(COMPLETE_CALL + DONE) + frame(frames.PING),
        False,
    ),
    "no more streams": (
        OK + settings((MAX_CONCURRENT_STREAMS, 0)) + body(COMPLETE_CALL) + END,
        False,
    ),
    "the terminal event in a short body": (
        build_sized_head(9999) + build_padded_frame(COMPLETE_CALL + DONE, END_STREAM),
        False,
    ),
}


@pytest.mark.parametrize("name", RELEASED)
def test_released(name):
    wire, reusable = RELEASED[name]
    verdict, connection = receive_response(wire)
    assert verdict.state == "released" and connection.reusable is reusable


TRUNCATED = {
    "a reset with no error": OK + body(COMPLETE_CALL) + RESET,
    "a reset with an unknown code": OK
    + body(COMPLETE_CALL)
    + frame(frames.RST_STREAM, b"\0\0\xff\xff"),
    "a GOAWAY below our stream": OK + body(COMPLETE_CALL) + goaway(0) + END,
    "a short GOAWAY": OK + body(COMPLETE_CALL) + frame(frames.GOAWAY, stream=0) + END,
    "short, ended by DATA": build_sized_head(9999) + frame(frames.DATA, COMPLETE_CALL, END_STREAM),
    "short, ended by trailers": build_sized_head(9999) + body(COMPLETE_CALL) + TRAILERS,
    "long": build_sized_head(5) + body(COMPLETE_CALL) + END,
    "a huge frame": OK + body(COMPLETE_CALL) + b"\xff\xff\xff\0\0\0\0\0\1",
    "a server's own stream": OK + body(COMPLETE_CALL) + headers((":status", "200"), stream=2) + END,
    "an extension in a header block": OK
    + body(COMPLETE_CALL)
    + frame(frames.HEADERS)
    + frame(0xC)
    + END,
}


@pytest.mark.parametrize("name", TRUNCATED)
def test_a_truncation_keeps_what_came_before_it(name):
    verdict, connection = receive_response(TRUNCATED[name])
    assert (verdict.failure, verdict.usage.input_tokens) == ("read_error", 12)
    assert connection.reusable == (name == "short, ended by trailers")  # its framing is intact


@pytest.mark.parametrize(
    "wire",
    [
        b"HTTP/1.1 400 Bad Request\r\n\r\n",
        settings() + headers((":status", "abc")),
        settings() + headers(("a", "b")),
        settings() + headers((":status", "200"), ("content-length", "5"), flags=END_STREAM),
        settings() + END,
        settings()
        + headers((":status", "103"))
        + frame(frames.DATA, COMPLETE_CALL + DONE, END_STREAM),
    ],
)
def test_no_valid_response(wire):
    assert receive_response(wire)[0].failure == "read_error"


def test_a_close_before_end_stream_is_a_truncation():
    connection = start_connection()
    connection.feed(OK + body(COMPLETE_CALL))
    assert connection.end()[-1].failure == "read_error"


def test_headers_are_bounded_after_decompression():
    wire = settings() + frame(frames.HEADERS, b"\x88" + b"\x90" * 50, frames.END_HEADERS)
    assert receive_response(wire, limits=Limits(header_bytes=500))[0].cause == "header_bytes"


def test_trailers_are_never_body_should_h2_come_to_check_the_length_there(monkeypatch):
    connection = start_connection()
    connection.feed(build_sized_head(len(COMPLETE_CALL) + len(TRAILERS) - 9) + body(COMPLETE_CALL))
    monkeypatch.setattr(
        H2Connection, "receive_data", Mock(side_effect=InvalidBodyLengthError(2, 1))
    )
    assert connection.feed(TRAILERS)[-1].failure == "read_error"


def test_frames_without_body_are_bounded():
    connection = start_connection()
    assert connection.feed(OK + frames.A_PING * 9000) == []
    assert connection.feed(frames.A_PING * 1001)[-1].cause == "flood"


def test_informational_responses_share_the_header_limit():
    wire = settings() + headers((":status", "103")) * 60 + OK + body(COMPLETE_CALL + DONE)
    assert receive_response(wire, limits=Limits(header_bytes=500))[0].cause == "header_bytes"


def test_push_is_off_from_the_first_frame():
    kind, _, payload = frames.parse_sent_frames(start_connection().data_to_send())[0]
    assert kind == frames.SETTINGS and b"\0\2\0\0\0\0" in payload


def test_padding_is_acknowledged_too():
    connection = start_connection()
    connection.feed(OK)
    for _ in range(20):  # more than the window, nearly all of it padding
        assert connection.feed(build_padded_frame(b"\n") * 1000) == []
    assert connection.feed(body(STOP + DONE))[-1].ok


LARGE = Request(BASE_URL, {"prompt": "x" * 100_000})


def get_uploaded_bytes(connection):
    sent = frames.parse_sent_frames(connection.data_to_send())
    return b"".join(payload for kind, _, payload in sent if kind == frames.DATA)


def test_a_large_prompt_follows_the_window():
    connection = start_connection(LARGE)
    first = get_uploaded_bytes(connection)
    assert len(first) == 65_535
    connection.feed(settings((INITIAL_WINDOW_SIZE, 10)) + frames.window_update(10**6, 0))
    assert get_uploaded_bytes(connection) == b""  # the stream's window is negative
    connection.feed(settings((INITIAL_WINDOW_SIZE, 10**6)))
    assert first + get_uploaded_bytes(connection) == LARGE.content


def test_a_response_during_the_upload_is_kept():
    wire = settings() + headers((":status", "413"), flags=END_STREAM) + RESET
    verdict, connection = receive_response(wire, request=LARGE)
    assert (verdict.failure, verdict.observation.http_status) == ("http_status", 413)
    assert not connection.reusable and get_uploaded_bytes(connection) == b""


def test_a_stream_that_ends_without_its_body_is_a_truncation():
    empty = headers((":status", "200"), ("content-length", "9"), flags=END_STREAM)
    early = headers((":status", "103"), flags=END_STREAM)
    for wire in (empty, early, OK + frame(0, b"\0", frames.PADDED) + RESET):
        assert receive_response(settings() + wire)[0].failure == "read_error"


def test_a_connection_serves_a_thousand_calls_and_then_retires():
    connection, stream = Http2Connection(), 1
    while connection.reusable:
        connection.start(StreamMachine(REQUEST))
        connection.data_to_send()
        wire = headers((":status", "200"), stream=stream) + frame(
            0, STOP + DONE, END_STREAM, stream
        )
        assert connection.feed(wire + frames.window_update(1000, 0))[-1].ok
        stream += 2
    assert stream == 2001
