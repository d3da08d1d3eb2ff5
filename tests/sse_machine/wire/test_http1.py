import pytest

from sse_machine import Http1Connection, Limits, StreamMachine
from tests.support import (
    CONTRACT,
    DONE,
    FINISH,
    REQUEST,
    SECRET,
    STOP,
    USAGE,
    call,
    normalize_events,
    split_into_bytes,
)

COMPLETE_CALL = call() + FINISH + USAGE
OK = b"HTTP/1.1 200 OK\r\n"
CHUNKED = OK + b"Transfer-Encoding: chunked\r\n\r\n"
LAST = b"0\r\n\r\n"


def encode_chunk(data):
    return b"%x\r\n%b\r\n" % (len(data), data)


def receive_response(*reads, closes=True, **options):
    """The verdict and the connection. The events must not depend on the split."""
    outcomes, wire = [], b"".join(reads)
    for split in (split_into_bytes(wire), [wire], reads):
        connection = Http1Connection()
        connection.start(StreamMachine(REQUEST, contracts=[CONTRACT], **options))
        events = [event for read in (b"", *split) for event in connection.feed(read)]
        events += connection.end() if closes else []
        outcomes.append(normalize_events(events))
    assert outcomes[0] == outcomes[1] == outcomes[2]
    return events[-1], connection


def test_the_request():
    connection = Http1Connection()
    connection.start(StreamMachine(REQUEST))
    head, _, content = connection.data_to_send().partition(b"\r\n\r\n")
    assert head.startswith(b"POST /v1/chat/completions HTTP/1.1\r\nhost: models.example\r\n")
    assert content == REQUEST.content and connection.data_to_send() == b""
    with pytest.raises(RuntimeError, match="in progress"):
        connection.start(StreamMachine(REQUEST))
    with pytest.raises(ValueError, match="no request"):
        Http1Connection().start(StreamMachine())


SIZED = b"Content-Length: %d\r\n" % len(COMPLETE_CALL)


@pytest.mark.parametrize(
    ("reads", "failure", "framing"),
    [
        ([b"HTTP/1.1 103 Early\r\n\r\n", OK, SIZED, b"\r\n", COMPLETE_CALL], None, "known_length"),
        ([OK, b"Content-Length: 9999\r\n\r\n", COMPLETE_CALL], "read_error", "known_length"),
        ([CHUNKED, encode_chunk(COMPLETE_CALL), LAST], "missing_end_marker", "chunked"),
        ([CHUNKED, encode_chunk(COMPLETE_CALL)], "read_error", "chunked"),
        (
            [CHUNKED, encode_chunk(COMPLETE_CALL)[:-2] + b"xx", encode_chunk(DONE)],
            "read_error",
            "chunked",
        ),
        ([CHUNKED, encode_chunk(COMPLETE_CALL + DONE), b"junk\r\n"], None, "chunked"),
        ([OK, b"\r\n", COMPLETE_CALL], "missing_end_marker", "close_delimited"),
        (
            [OK, SIZED, CHUNKED[len(OK) :], encode_chunk(COMPLETE_CALL), LAST],
            "missing_end_marker",
            "unknown",
        ),
        (
            [CHUNKED.replace(b"1.1", b"1.0"), encode_chunk(COMPLETE_CALL), LAST],
            "missing_end_marker",
            "unknown",
        ),
    ],
)
def test_only_a_matching_length_proves_the_end(reads, failure, framing):
    verdict, _ = receive_response(*reads)
    assert (verdict.failure, verdict.observation.body_boundary.framing_class) == (failure, framing)
    assert verdict.usage.input_tokens == 12


@pytest.mark.parametrize(
    "wire", [b"", OK, f"{SECRET}\r\n\r\n".encode(), b"HTTP/1.1 101 Up\r\n\r\n"]
)
def test_no_response_is_a_read_error_that_quotes_nothing(wire):
    verdict, _ = receive_response(wire)
    assert verdict.failure == "read_error" and SECRET not in str(verdict.to_dict())


def test_the_header_limit_does_not_depend_on_the_split():
    head = OK + b"a: " + b"b" * 200 + b"\r\n\r\n"
    assert receive_response(head, STOP + DONE, limits=Limits(header_bytes=len(head)))[0].ok
    assert (
        receive_response(head, STOP + DONE, limits=Limits(header_bytes=len(head) - 1))[0].cause
        == "header_bytes"
    )


@pytest.mark.parametrize(
    ("reads", "reusable"),
    [
        ([CHUNKED, encode_chunk(STOP + DONE), LAST], True),
        ([CHUNKED, encode_chunk(STOP + DONE)], False),
        ([CHUNKED, encode_chunk(STOP + DONE), LAST, b"HTTP/1.1 408 Idle\r\n\r\n"], False),
        (
            [OK, b"Connection: close\r\n", CHUNKED[len(OK) :], encode_chunk(STOP + DONE), LAST],
            False,
        ),
        ([OK, SIZED, CHUNKED[len(OK) :], encode_chunk(STOP + DONE), LAST], False),
    ],
)
def test_reuse_needs_a_response_that_ended_in_sync(reads, reusable):
    verdict, connection = receive_response(*reads, closes=False)
    assert verdict.ok and connection.reusable is reusable
    if reusable:
        connection.start(StreamMachine(REQUEST))
        assert (
            connection.feed(CHUNKED + encode_chunk(call() + FINISH + DONE))[-1].state == "released"
        )
