"""Reference parsers in which h11 or h2 sees every byte. The fast paths must agree with these."""

from itertools import accumulate, pairwise
from unittest.mock import patch

import h2.connection
import h11

from sse_machine import Failure, Http1Connection, Http2Connection, ResponseHead, StreamMachine
from sse_machine._framing.framing import Mark
from sse_machine._framing.sse import Framer
from tests import frames
from tests.support import CONTRACT, REQUEST, normalize_events

CHUNKED = b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n"
LAST = b"0\r\n\r\n"


def encode_chunk(data, line=b"%x"):
    return line % len(data) + b"\r\n" + data + b"\r\n"


def get_outcome(connection, reads, **options):
    """The events and the verdict, and whether the connection could take another call."""
    connection.start(StreamMachine(REQUEST, contracts=[CONTRACT], **options))
    connection.data_to_send()
    events = []
    for read in reads:
        events += connection.feed(read)
        connection.data_to_send()
    reusable = connection.reusable
    return normalize_events(events + connection.end()), reusable


def parse_with_h11(wire):
    """The events and the verdict from h11 and a machine, with none of our connection's code."""
    http, machine = h11.Connection(h11.CLIENT), StreamMachine(REQUEST, contracts=[CONTRACT])
    http.send(h11.Request(method="POST", target="/", headers=[("host", "h")]))
    http.receive_data(wire)
    http.receive_data(b"")
    events = []
    try:
        while not isinstance(event := http.next_event(), h11.EndOfMessage):
            if isinstance(event, h11.Response):
                version = event.http_version.decode()
                events += machine.begin(ResponseHead(event.status_code, version, event.headers))
            elif isinstance(event, h11.Data):
                events += machine.feed(event.data)
    except h11.ProtocolError:
        return normalize_events(events + machine.fail(Failure.READ_ERROR))
    return normalize_events(events + machine.end())


class _NeverLifts:
    _uses_fast_path = property(lambda self: False, lambda self, value: None)


class PlainHttp1(_NeverLifts, Http1Connection):
    """Keeps our header limit and our rule for reuse, which bare h11 does not have."""


class PlainHttp2(_NeverLifts, Http2Connection):
    """Keeps our workarounds for h2's faults, without which valid responses would fail."""


def check_http1(reads, **options):
    wire = b"".join(reads)
    actual = get_outcome(Http1Connection(), reads, **options)
    assert actual == get_outcome(PlainHttp1(), [wire], **options)
    assert options or actual[0] == parse_with_h11(wire)


def check_http2(reads, **options):
    expected = get_outcome(PlainHttp2(), [b"".join(reads)], **options)
    assert get_outcome(Http2Connection(), reads, **options) == expected


def _capture_input(library, connection, reads):
    receive = library.receive_data
    with patch.object(library, "receive_data", autospec=True, side_effect=receive) as spy:
        get_outcome(connection, reads)
    return b"".join(each.args[1] for each in spy.call_args_list)


def _split_at(wire, offsets):
    return [wire[start:end] for start, end in pairwise([0, *sorted(offsets), len(wire)])]


def check_chunks_bypass_h11(payloads, offsets):
    """h11 sees no plain chunk, whatever it contains, unless a read ends at its closing CRLF or
    inside the last chunk."""
    parts = [CHUNKED, *map(encode_chunk, payloads), LAST]
    chunk_ends = list(accumulate(map(len, parts)))[1:-1]
    at_closing_crlf = {end - back for end in chunk_ends for back in (1, 2)}
    wire = b"".join(parts)
    in_last_chunk = range(len(wire) - len(LAST) + 1, len(wire))
    reads = _split_at(wire, set(offsets).difference(at_closing_crlf, in_last_chunk))
    check_http1(reads)
    assert _capture_input(h11.Connection, Http1Connection(), reads) == CHUNKED


def check_data_frames_bypass_h2(payloads, offsets):
    """h2 sees no plain DATA frame but the first, whatever it contains and wherever reads end."""
    prefix = frames.OK + frames.body(b"\n")
    reads = _split_at(b"".join([prefix, *map(frames.body, payloads), frames.END]), offsets)
    check_http2(reads)
    assert (
        _capture_input(h2.connection.H2Connection, Http2Connection(), reads) == prefix + frames.END
    )


def parse_frames(reads, limit):
    """The event stream's frames, up to the first that is too large."""
    framer, oversize = Framer(limit), (Mark.OVERSIZE, b"")
    parsed = [frame for read in reads if read for frame in framer.feed(read)] + framer.end()
    return parsed[: parsed.index(oversize) + 1] if oversize in parsed else parsed
