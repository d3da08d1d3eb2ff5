"""Plain chunks and DATA frames bypass h11 and h2, with no effect other than speed."""

from unittest.mock import Mock, patch

import h2.config
import h2.connection
import h11
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sse_machine import Http1Connection, Http2Connection, Limits, StreamMachine, TextDelta
from sse_machine._wire import chunks
from sse_machine.testing.strategies import splits
from tests import frames
from tests.frames import END, END_STREAM, PADDED, frame, headers
from tests.sse_machine.wire.reference import (
    CHUNKED,
    LAST,
    PlainHttp1,
    PlainHttp2,
    check_chunks_bypass_h11,
    check_data_frames_bypass_h2,
    check_http1,
    check_http2,
    encode_chunk,
    get_outcome,
)
from tests.support import DONE, FINISH, REQUEST, STOP, USAGE, call, split_into_bytes, text

HI = text("Hi")
CALL = call() + FINISH + USAGE
EVENTS = [HI] * 20 + [CALL, DONE]


def spy_on_input(monkeypatch, library):
    """Everything that h11 or h2 is given from here on."""
    library_input, receive = bytearray(), library.receive_data
    monkeypatch.setattr(
        library,
        "receive_data",
        lambda self, data: library_input.extend(data) or receive(self, data),
    )
    return library_input


def start_connection(kind):
    connection = kind()
    connection.start(StreamMachine(REQUEST))
    return connection


@pytest.mark.parametrize("line", [b"%x", b"%X", b"%016x"])
@pytest.mark.parametrize(
    "head", [CHUNKED, CHUNKED.replace(b"\r", b""), b"HTTP/1.1 103 Early\r\n\r\n" + CHUNKED]
)
def test_h11_sees_only_the_head(monkeypatch, head, line):
    library_input = spy_on_input(monkeypatch, h11.Connection)
    body = [encode_chunk(event, line) for event in [HI.replace(b"\n", b"\r\n"), *EVENTS]]
    wire = b"".join([head, *body, LAST])
    in_the_head = [[wire[:offset], wire[offset:]] for offset in range(len(head) + 3)]
    for reads in [[head, *body, LAST], *in_the_head]:
        library_input.clear()
        (_, verdict, _), reusable = get_outcome(Http1Connection(), reads)
        assert (verdict["state"], reusable, library_input) == ("released", True, head)


def test_h11_sees_a_chunk_that_a_read_splits_only_if_the_split_is_at_its_closing_crlf(monkeypatch):
    library_input, split_chunk = (
        spy_on_input(monkeypatch, h11.Connection),
        encode_chunk(text("cut")),
    )
    for offset in range(len(split_chunk)):
        library_input.clear()
        reads = [
            CHUNKED + encode_chunk(HI) + split_chunk[:offset],
            split_chunk[offset:] + encode_chunk(STOP + DONE) + LAST,
        ]
        assert get_outcome(Http1Connection(), reads) == get_outcome(
            Http1Connection(), [b"".join(reads)]
        )
        received = split_chunk if offset >= len(split_chunk) - 2 else b""
        assert library_input == CHUNKED + received + CHUNKED


def test_text_in_a_chunk_that_has_only_partly_come_does_not_wait():
    wire = CHUNKED + encode_chunk(HI * 3) + encode_chunk(HI * 2, b"%x;a=b")
    for size in (1, 7, len(HI), len(wire) - 1):
        connection, received = start_connection(Http1Connection), []
        for offset in range(0, len(wire), size):
            received += connection.feed(wire[offset : offset + size])
            assert received == [TextDelta("Hi")] * wire[: offset + size].count(HI)


def test_a_connection_bypasses_h11_again_on_its_next_call_and_only_in_a_chunked_body(monkeypatch):
    connection, library_input = (
        start_connection(Http1Connection),
        spy_on_input(monkeypatch, h11.Connection),
    )
    connection.feed(CHUNKED + encode_chunk(DONE, b"%x;a=b") + LAST)
    sized = b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n\r\n" % len(encode_chunk(HI)) + encode_chunk(
        HI
    )
    for wire, expected in [(sized, sized), (CHUNKED + encode_chunk(DONE) + LAST, CHUNKED)]:
        library_input.clear()
        connection.start(StreamMachine(REQUEST))
        connection.feed(wire)
        assert library_input == expected


def test_a_read_of_one_chunk_and_a_burst_need_no_loop_iteration_for_each(monkeypatch):
    connection = start_connection(Http1Connection)
    connection.feed(CHUNKED)
    monkeypatch.setattr(
        chunks, "_match_size_line", size_line := Mock(wraps=chunks._match_size_line)
    )
    assert connection.feed(encode_chunk(HI)) == [TextDelta("Hi")] and size_line.call_count == 0
    burst = (encode_chunk(HI) + encode_chunk(HI.replace(b"\n", b"\r\n"), b"%04X")) * 50
    assert connection.feed(burst) == [TextDelta("Hi")] * 100 and size_line.call_count == 2


def test_the_references_do_show_every_byte_to_their_library(monkeypatch):
    for kind, library, wire in [
        (PlainHttp1, h11.Connection, CHUNKED + encode_chunk(HI) * 3 + LAST),
        (PlainHttp2, h2.connection.H2Connection, frames.OK + frames.body(HI) * 3 + END),
    ]:
        library_input = spy_on_input(monkeypatch, library)
        get_outcome(kind(), [wire])
        assert library_input == wire


UNUSUAL_LINES = [b"%x;a=b", b"%x ", b" %x", b"+%x", b"0x%x", b"0_%x", b"%017x", b"%021x", b"%x\r"]
HTTP1_PARTS = [
    *(encode_chunk(HI, line) for line in UNUSUAL_LINES),
    *map(
        encode_chunk,
        [
            CALL,
            DONE,
            b"\r\n",
            b":\r\n1\r\n:\r\n",
            b":\r\n1",
            LAST,
            encode_chunk(HI),
            HI[:9],
            HI[9:],
        ],
    ),
    *(encode_chunk(HI)[:-2] + footer for footer in (b"", b"\n", b"\r", b"\rx", b"x\n", b"x\r\n")),
    encode_chunk(HI).replace(b"\r\n", b"\n", 1),
    *(LAST, b"000\r\n\r\n", b"0\r\na: b\r\n\r\n", b"0\r\n", b"\r\n", b"ffffffffffffffff\r\n", b"f"),
]
HTTP2_PARTS = [
    *map(frames.body, [CALL, DONE, HI[:9], HI[9:], b":" * 16_383 + b"\n"]),
    *(frame(frames.DATA, HI, flags) for flags in (END_STREAM, PADDED, 0x2, 0x80)),
    *(frame(frames.DATA, HI, stream=stream) for stream in (0, 2, 3, 0x80000001)),
    *(frame(frames.DATA, b"\n" * size) for size in (0, 1, 16_385, 65_537)),
    *(frame(kind, HI) for kind in (0xC, frames.CONTINUATION)),
    *(frame(frames.HEADERS), headers(("a", "b")), headers(("a", "b"), flags=END_STREAM)),
    *(frames.goaway(0), frames.goaway(1), frames.window_update(2**31 - 1, 1), frames.settings()),
    *(frame(frames.DATA, b"\2" + HI + b"\0\0", PADDED), END, frames.RESET, frames.A_PING),
]
HTTP2_HEADS = [
    frames.OK,
    frames.settings() + headers((":status", "103")),
    *(
        frames.settings() + headers((":status", "200"), ("content-length", str(len(HI) * count)))
        for count in (2, 4)
    ),
]


@pytest.mark.parametrize("part", range(len(HTTP1_PARTS)))
def test_each_unusual_chunk_among_plain_ones_reads_as_in_h11(part):
    parts = [
        CHUNKED,
        encode_chunk(HI),
        HTTP1_PARTS[part],
        encode_chunk(CALL),
        encode_chunk(DONE),
        LAST,
    ]
    for reads in (parts, parts[:3], [b"".join(parts)], split_into_bytes(b"".join(parts[:4]))):
        check_http1(reads)
    run = encode_chunk(HI) * 40  # long enough to be a burst
    for before, after in [(run, encode_chunk(HI)), (run, b""), (b"", run)]:
        check_http1([CHUNKED, before + HTTP1_PARTS[part] + after, encode_chunk(DONE)])


@pytest.mark.parametrize("part", range(len(HTTP2_PARTS)))
def test_each_unusual_frame_among_plain_ones_reads_as_in_h2(part):
    for head in HTTP2_HEADS:
        parts = [head, frames.body(HI) * 2, HTTP2_PARTS[part], frames.body(HI) * 2, END]
        check_http2(parts)
        check_http2([b"".join(parts)])


@st.composite
def draw_response_reads(draw, heads, plain, parts):
    """The reads of a response that is mostly plain, with unusual parts and perhaps a corrupt
    byte."""
    body = draw(st.lists(st.just(plain) | st.sampled_from(parts), max_size=8))
    head, rest = draw(st.sampled_from(heads)), plain + b"".join(body)
    offset = draw(st.integers(0, 2 * len(rest)))
    rest = rest[:offset] + draw(st.binary(max_size=2)) + rest[offset + 1 :]
    return draw(splits(head + rest))


@given(draw_response_reads([CHUNKED], encode_chunk(HI), HTTP1_PARTS))
def test_http1_equals_plain_h11_on_any_bytes_and_any_split(reads):
    check_http1(reads)
    with patch.object(chunks, "_MIN_BATCH_BYTES", 0):
        check_http1(reads, limits=Limits(header_bytes=len(CHUNKED)))


@given(draw_response_reads(HTTP2_HEADS, frames.body(HI), HTTP2_PARTS))
def test_http2_equals_plain_h2_on_any_bytes_and_any_split(reads):
    check_http2(reads)


PAYLOADS = st.sampled_from([HI, HI * 40, CALL, DONE, LAST, encode_chunk(HI), END]) | st.binary(
    min_size=1
)


@pytest.mark.parametrize("check", [check_chunks_bypass_h11, check_data_frames_bypass_h2])
@given(payloads=st.lists(PAYLOADS, min_size=1, max_size=6), offsets=st.sets(st.integers(0, 400)))
def test_the_fast_path_is_taken_for_any_payloads_and_any_split(check, payloads, offsets):
    check(payloads, offsets)


def test_h2_sees_only_the_head_the_first_data_frame_and_the_end(monkeypatch):
    library_input = spy_on_input(monkeypatch, h2.connection.H2Connection)
    parts = [frames.OK, *map(frames.body, EVENTS), END]
    for reads in (parts, [b"".join(parts)], split_into_bytes(b"".join(parts))):
        library_input.clear()
        (_, verdict, _), reusable = get_outcome(Http2Connection(), reads)
        assert (verdict["state"], reusable, library_input) == (
            "released",
            True,
            b"".join(parts[:2]) + END,
        )


def test_bypassed_frames_count_as_body_for_the_flood_limit():
    connection, unknown_frames = start_connection(Http2Connection), frame(0x42) * 6000
    connection.feed(frames.OK + frames.body(HI) + unknown_frames + frames.body(HI) + unknown_frames)
    assert connection.feed(frames.body(STOP + DONE))[-1].ok


@pytest.mark.parametrize("padded_every", [2, 1000])
def test_a_server_that_obeys_the_windows_never_stalls_and_gets_few_updates(padded_every):
    """Three calls on one connection, each larger than the window."""
    server = h2.connection.H2Connection(h2.config.H2Configuration(client_side=False))
    server.initiate_connection()
    connection, updates, line = Http2Connection(), 0, b":" * 16_000 + b"\n"
    for stream in (1, 3, 5):
        connection.start(machine := StreamMachine(REQUEST))
        server.receive_data(connection.data_to_send())
        server.send_headers(stream, [(":status", "200")])
        for number in range(300):
            server.send_data(stream, line, pad_length=None if number % padded_every else 9)
            connection.feed(server.data_to_send())
            events = server.receive_data(connection.data_to_send())
            updates += sum(isinstance(event, h2.events.WindowUpdated) for event in events)
            assert server.outbound_flow_control_window <= 4 * 2**20
        server.send_data(stream, STOP + DONE, end_stream=True)
        connection.feed(server.data_to_send())
        assert machine.verdict.ok
    assert 0 < updates < 40
