from itertools import product

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sse_machine import ServerSentEvent, SSEDecoder
from sse_machine._framing.sse import SSE, Framer
from sse_machine.testing.strategies import splits
from tests.sse_machine.wire.reference import parse_frames
from tests.support import split_into_bytes
from tests.whatwg import interpret_stream

BOM = b"\xef\xbb\xbf"


def decode(reads, **options):
    decoder = SSEDecoder(**options)
    return [(e.event, e.data, e.id, e.retry) for read in reads for e in decoder.feed(read)]


@pytest.mark.parametrize(
    ("stream", "expected"),
    [
        (b"data: a\r\rdata: b\r\n\r\ndata: c\n\n", ["a", "b", "c"]),
        (b"data: a\ndata\ndata:  b\n\n", ["a\n\n b"]),
        (BOM + b"data: a\n\n" + BOM + b"data: b\n\n", ["a"]),
        (BOM + BOM + b"data: a\n\n", []),
        (b"data: a\n\ndata: unfinished\n", ["a"]),
        (b"data: \xff\xe2\x80\xa8\x0b\x0c\x1c\n\n", ["\ufffd\u2028\x0b\x0c\x1c"]),
        (b": note\nData: a\nevent: e\n\n\n\n\ndata:\n\n", [""]),
    ],
)
def test_lines_and_fields(stream, expected):
    for reads in ([stream], split_into_bytes(stream)):
        assert [event[1] for event in decode(reads)] == expected


def test_id_and_retry_persist_and_the_name_does_not():
    decoder = SSEDecoder()
    assert decoder.feed(b"retry: 30\n\n") == [] and decoder.retry == 30
    stream = b"event: e\nid: 1\ndata: a\n\nid: \0\nretry: 1s\ndata: b\n\n"
    assert decoder.feed(bytearray(stream)) == [
        ServerSentEvent("e", "a", "1", 30),
        ServerSentEvent("message", "b", "1", 30),
    ]


def test_an_event_does_not_wait_for_the_lf_of_its_last_crlf():
    assert decode([b"data: a\r\n\r"]) == [("message", "a", "", None)]


def test_an_oversize_event_raises_after_the_earlier_ones_are_out():
    decoder = SSEDecoder(event_bytes=10)
    assert [event.data for event in decoder.feed(b"data: 1234\n\ndata: 12345\n\n")] == ["1234"]
    with pytest.raises(ValueError, match="event_bytes"):
        decoder.feed(b"")


WORDS = [
    b"data: a\n\n",
    b"event: e\ndata: a\n\n",
    b"data: ",
    b"data",
    b"event: ",
    b"event",
    b"id:",
    b"retry:",
    b"7",
    b":",
    b" ",
]
WORDS += [b"\n", b"\n\n", b"\r", b"\r\n", BOM, b"\xef", b"\0", b"\xc3\xa9"]


def test_the_fast_paths_for_a_read_of_one_event_agree_with_the_standard():
    for words in product([b"event: ", b"data: ", b"\ndata: ", b"a", b"\n", b""], repeat=5):
        for reads in ([b"\n\n\n", b"".join(words) + end, b"\n\n"] for end in (b"", b"\n\n")):
            assert decode(reads) == interpret_stream(b"".join(reads))


@pytest.mark.parametrize("first", [b"", b"data: a\n\n", b"event: e\r\ndata: a\r\n\r\n", b":\r"])
def test_a_read_of_one_event_agrees_with_the_standard_for_any_line_ends(first):
    line_ends = [b"", b"\n", b"\r", b"\r\n"]
    for ends in product(line_ends, repeat=4):
        for name in (b"", b"event: e" + ends[0]):
            event = b"%bdata: a%bb%b%b" % (name, *ends[1:])
            reads = [first, event, event, BOM + b"data: c\n\n"]
            assert decode(reads) == interpret_stream(b"".join(reads))


@given(st.lists(st.sampled_from(WORDS), max_size=40), st.data())
def test_it_agrees_with_a_literal_reading_of_the_standard(words, draw):
    stream = b"".join(words)
    for reads in (words, [stream], split_into_bytes(stream), draw.draw(splits(stream))):
        assert decode(reads) == interpret_stream(stream)


@pytest.mark.parametrize("ending", [b"\n", b"\r\n"])
@pytest.mark.parametrize("event", [b"data: a\n\n", b"event: e\ndata: a\n\n"])
def test_plain_events_are_not_read_line_by_line(monkeypatch, event, ending):
    seen, read_lines = bytearray(), Framer._read_lines
    monkeypatch.setattr(
        Framer,
        "_read_lines",
        lambda self, data, frames: seen.extend(data) or read_lines(self, data, frames),
    )
    sent = event.replace(b"\n", ending)
    for reads in ([sent] * 50, [sent * 50]):
        seen.clear()
        assert decode(reads) == interpret_stream(sent * 50) and seen in (b"", event)


@pytest.mark.parametrize("event", [b"data: a\n\n", b"event: e\ndata: a\n\n"])
def test_anything_in_a_run_of_plain_events_reads_as_it_does_line_by_line(event):
    for words in product([b"event: ", b"data: ", b"a", b"\n", b"\n\n", b""], repeat=4):
        stream = event * 2 + b"".join(words) + event
        assert parse_frames([stream], 99) == parse_frames(split_into_bytes(stream), 99)


@given(st.lists(st.sampled_from(WORDS), max_size=40), st.integers(1, 60), st.data())
def test_marks_and_the_limit_do_not_depend_on_the_split(words, limit, draw):
    stream = b"".join(words)
    for reads in (words, [stream], draw.draw(splits(stream))):
        assert parse_frames(reads, limit) == parse_frames(split_into_bytes(stream), limit)


@pytest.mark.parametrize("field", [b"data: ", b"data:", b"event: ", b"id: "])
@pytest.mark.parametrize("size", [3, 700, 1500])
def test_a_long_line_in_many_reads_meets_the_limit_exactly(field, size):
    line = field + bytes(range(32, 127)) * 50
    stream = b"data: a\n" + line + b"\n\n"
    reads = [stream[offset : offset + size] for offset in range(0, len(stream), size)]
    assert decode(reads, event_bytes=len(line) + 7) == interpret_stream(stream)
    with pytest.raises(ValueError, match="event_bytes"):
        decode(reads, event_bytes=len(line) + 6)


def test_what_is_written_reads_back_the_same():
    events = [b"a", b"", b"two\nlines", (b"e", b" b"), (b"e", b"\n")]
    assert parse_frames([SSE.encode(events)], 99) == events


def test_a_read_of_one_complete_event_meets_the_limit_too():
    with pytest.raises(ValueError, match="event_bytes"):
        decode([b"data: a\n\n", b"data: 12345\n\n"], event_bytes=10)
