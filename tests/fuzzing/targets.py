"""Fuzz targets, which assert invariants on arbitrary bytes, and their seed inputs."""

import gzip
import tempfile
from contextlib import suppress
from functools import partial
from pathlib import Path
from unittest.mock import patch

from io_bindings import Settings
from sse_machine import (
    Http1Connection,
    Http2Connection,
    RouteContract,
    SSEDecoder,
    StreamMachine,
)
from sse_machine._dialects import NAMES
from sse_machine._stored.capture import read_capture
from sse_machine.testing import Answer
from tests import frames
from tests.fuzzing.dialects import SMALL_LIMITS, build_dialect_seeds, fuzz_dialect, list_forms
from tests.fuzzing.importers import build_importer_seeds, fuzz_importers, replay_file
from tests.fuzzing.invariants import check_verdict, split_reads
from tests.fuzzing.websocket import build_socket_seeds, fuzz_socket
from tests.sse_machine.wire.reference import (
    CHUNKED,
    check_chunks_bypass_h11,
    check_data_frames_bypass_h2,
    check_http1,
    check_http2,
    encode_chunk,
    parse_frames,
)
from tests.support import (
    BASE_URL,
    CONTRACT,
    REQUEST,
    ROOT,
    normalize_events,
    split_into_bytes,
)
from tests.whatwg import interpret_stream

_ANSWER = Answer("Hi", thinking="Hm", tool_calls=[("remove", {"path": "/a"})])
_CHUNKED = CHUNKED + encode_chunk(b"\n")
_STREAMING = frames.OK + frames.body(b"\n") * 2


def fuzz_decoder(data):
    sse = SSEDecoder()
    events = [event for read in split_reads(data) for event in sse.feed(read)]
    assert [(each.event, each.data, each.id, each.retry) for each in events] == interpret_stream(
        data
    )


def fuzz_framer(data):
    """A byte at a time, no event is ever complete in a read, so no fast path is taken."""
    for limit in (20, 10_000):
        expected = parse_frames(split_into_bytes(data), limit)
        assert parse_frames([data], limit) == parse_frames(split_reads(data), limit) == expected


def fuzz_connection(kind, check, data):
    check(split_reads(data), limits=SMALL_LIMITS)
    outcomes = []
    for reads in ([data], split_reads(data)):
        http, events = kind(), []
        http.start(StreamMachine(REQUEST, contracts=[CONTRACT], limits=SMALL_LIMITS))
        http.data_to_send()
        for read in reads:
            events += http.feed(read)
            http.data_to_send()
        events += http.end()
        check_verdict(events)
        outcomes.append(normalize_events(events))
    assert outcomes[0] == outcomes[1]


def fuzz_fast_path(kind, check, check_is_lifted, start, data):
    """`start` is a head and one plain chunk of body, so that every input meets the fast path.

    The input is also sent as the payload of plain chunks, none of which h11 or h2 may see.
    """
    check_is_lifted(split_reads(data), set(data[:4]))
    fuzz_connection(kind, check, start + data)
    for reads in ([start + data], [start, *split_reads(data)]):
        check(reads)
    with patch(
        "sse_machine._wire.chunks._MIN_BATCH_BYTES", 0
    ):  # so that a short input is a burst too
        check([start, data])


def fuzz_capture(data):
    """A file is rejected with `ValueError`, or else it gets a verdict."""
    recorded = None
    with suppress(ValueError):
        recorded = read_capture(data)
    if recorded:
        check_verdict([recorded.replay(recorded.contracts, recorded.policy)])
    replay_file(data)


def fuzz_settings(data):
    with tempfile.NamedTemporaryFile() as file:
        file.write(data)
        file.flush()
        absent = Path(file.name, "absent")
        assert not Settings.load(system=absent, user=file.name, project=file.name).contracts
        for each in Settings.load(system=file.name, user=absent, project=absent).contracts:
            assert each == RouteContract.for_route(each.model, each.base_url)


def _build_http1_seeds():
    body, head = _ANSWER.stream(), b"HTTP/1.1 200 OK\r\n"
    return [
        head + b"transfer-encoding: chunked\r\n\r\n%x\r\n%b\r\n0\r\n\r\n" % (len(body), body),
        head + b"content-length: %d\r\n\r\n%b" % (len(body) - 14, body[:-14]),
        b"HTTP/1.1 100 Go\r\n\r\n" + head + b"content-encoding: gzip\r\n\r\n" + gzip.compress(body),
        b"HTTP/1.0 429 No\r\nretry-after: Sun, 06 Nov 1994 08:49:37 GMT\r\n\r\n" + b'{"error":"x"}',
    ]


def _build_http2_seeds():
    body = frames.body(_ANSWER.stream()[:-14])
    sized = frames.settings((4, 10)) + frames.headers((":status", "200"), ("content-length", "9"))
    return [
        frames.OK + frames.A_PING + body + frames.END,
        frames.OK + frames.goaway(1) + frames.window_update(5, 1) + frames.RESET,
        sized + frames.frame(frames.DATA, b"\x02data:\0\0", frames.PADDED) + frames.END,
        frames.OK + frames.headers(("a", "b"), flags=frames.END_STREAM),
    ]


def _build_chunk_seeds():
    chunks = b"".join(map(encode_chunk, _ANSWER.events()))
    small = b"1\r\n:\r\n02\r\n\r\n\r\nA\r\n: comment\n\r\n"
    return [chunks + b"0\r\n\r\n", small + b"2;a=b\r\n:\n\r\n" + small + b"0\r\na: b\r\n\r\n"]


def _build_data_frame_seeds():
    small = frames.body(b":\n") * 3
    others = (frames.A_PING, frames.goaway(1), frames.frame(frames.DATA, b"\1:\0", frames.PADDED))
    return [
        b"".join(map(frames.body, _ANSWER.events()[:-1])) + frames.END,
        small.join(others) + small + frames.headers(("a", "b"), flags=frames.END_STREAM),
        small + frames.RESET + small,
    ]


def _build_settings_seeds():
    table = f'model = "m"\nbaseUrl = "{BASE_URL}"\nidentitySha256 = "{CONTRACT.identity_sha256}"\n'
    rest = 'model = "m"\nbaseUrl = "http://h"\nledger = "~/a.db"\n[timeouts]\nidle = 1.5\n'
    return [f"{rest}[[models.routeContractEOF]]\n{table}".encode()]


def _build_capture_seeds():
    return [*map(Path.read_bytes, sorted(ROOT.glob("tests/data/capture-*"))), *_build_http1_seeds()]


def build_dialect_target(forms):
    return partial(fuzz_dialect, forms), partial(build_dialect_seeds, forms)


TARGETS = {
    "decoder": (
        fuzz_decoder,
        lambda: [b"\xef\xbb\xbf:c\r\nevent: e\rid: 1\nretry: 5\ndata: a\ndata\n\n"],
    ),
    **{name: build_dialect_target(list_forms(name)) for name in NAMES},
    "websocket": (fuzz_socket, build_socket_seeds),
    "importers": (fuzz_importers, build_importer_seeds),
    "http1": (partial(fuzz_connection, Http1Connection, check_http1), _build_http1_seeds),
    "http2": (partial(fuzz_connection, Http2Connection, check_http2), _build_http2_seeds),
    "chunks": (
        partial(fuzz_fast_path, Http1Connection, check_http1, check_chunks_bypass_h11, _CHUNKED),
        _build_chunk_seeds,
    ),
    "data-frames": (
        partial(
            fuzz_fast_path, Http2Connection, check_http2, check_data_frames_bypass_h2, _STREAMING
        ),
        _build_data_frame_seeds,
    ),
    "framer": (
        fuzz_framer,
        lambda: [_ANSWER.stream(), _ANSWER.stream("messages"), b"data: a\n\n" * 9],
    ),
    "capture": (fuzz_capture, _build_capture_seeds),
    "settings": (fuzz_settings, _build_settings_seeds),
}
