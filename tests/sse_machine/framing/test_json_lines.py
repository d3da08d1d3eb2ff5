"""The framing of one JSON value a line."""

import json

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from sse_machine._framing.framing import Mark
from sse_machine._framing.lines import JSON_LINES
from tests.support import split_into_bytes

BOM = b"\xef\xbb\xbf"
OVERSIZE = (Mark.OVERSIZE, b"")
LIMIT = 8


def parse_frames(reads):
    framer = JSON_LINES.framer(LIMIT)
    frames = [frame for read in reads for frame in framer.feed(read)] + framer.end()
    return frames[: frames.index(OVERSIZE) + 1] if OVERSIZE in frames else frames


def parse_reference(body):
    """The same rules, for a body that is complete."""
    frames, is_other_format = [], False
    for line in body.split(b"\n"):
        if len(line) > LIMIT:
            return [*frames, OVERSIZE]
        if not frames:
            line = line.removeprefix(BOM)
            is_other_format = line.strip().startswith((b"<", b"data:", b"event:"))
        if line.strip():
            frames.append((Mark.NON_FIELD_LINE, line) if is_other_format else line)
    return frames


CHUNKS = [b"\n", b"\n", b"{}\n", b"{}", b" ", b"\r", BOM, b"<", b"data:", b"12345678"]


@given(st.lists(st.lists(st.sampled_from(CHUNKS), min_size=1, max_size=3).map(b"".join)))
@example([b"{}\n", b"12345678\n", b" \n", b"{}", b"{}\n", b"<\n{}\n", b"123456789\n"])
@example([b"{}\n", b"1234", b"5678\n", b"1234", b"56789\n"])
@example([b"{}\n", b"12345678", b"\n", BOM + b"{}\n", b" " * 9 + b"\n{}\n"])
@example([b"\n", BOM + b" <\n", b"{}\n", b"{}\n{}\n"])
def test_frames_do_not_depend_on_the_reads(reads):
    body = b"".join(reads)
    assert (
        parse_frames(reads)
        == parse_frames([body])
        == parse_frames(split_into_bytes(body))
        == parse_reference(body)
    )


def test_a_line_is_refused_as_soon_as_it_is_too_long():
    framer = JSON_LINES.framer(LIMIT)
    assert (framer.feed(b"{}\n12345678"), framer.feed(b"9")) == ([b"{}"], [OVERSIZE])


def test_a_read_of_one_complete_line_is_not_split():
    class Unsplittable(bytes):
        def split(self, *arguments):
            pytest.fail("the fast path was not taken")

    assert parse_frames([b"{}\n", Unsplittable(b"12345678\n")]) == [b"{}", b"12345678"]


def test_an_event_is_written_as_one_line_for_any_way_of_splitting_lines():
    value = {"a": "é\x85\u2028\u2029"}
    indented = json.dumps(value, ensure_ascii=False, indent=1).replace("\n", "\r\n").encode()
    written = JSON_LINES.encode([indented, (b"name", b"{\n}\r")])
    assert list(map(json.loads, written.decode().splitlines())) == [value, {}]
    assert written.endswith(b"}\n{ }\n") and JSON_LINES.encode([]) == b""
