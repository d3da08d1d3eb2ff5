"""Endless bad input against the default limits: `python -m tests.floods NAME` prints the cause.

It runs in 1 GiB of address space and 60 seconds of CPU, on a thread with a 128 KiB stack.
"""

import json
import sys
import threading
import zlib
from itertools import chain, count, repeat

from sse_machine import Http1Connection, Http2Connection, StreamMachine
from tests import frames
from tests.support import DONE, FINISH, REQUEST, call, chunk, fragment, text

_OK = b"HTTP/1.1 200 OK\r\n"


def _http1(*reads, head=_OK):
    return Http1Connection, lambda: chain([head + b"\r\n"], *(each() for each in reads))


def _body(start, repeated, head=_OK):
    return _http1(
        lambda: [start], lambda: repeat(repeated * (65536 // len(repeated) + 1)), head=head
    )


def _build_gzip_bomb(filler):
    deflater = zlib.compressobj(wbits=31)
    pack = lambda: deflater.compress(filler * 2**22) + deflater.flush(zlib.Z_FULL_FLUSH)  # noqa: E731
    return _http1(lambda: chain([pack()], repeat(pack())), head=_OK + b"content-encoding: gzip\r\n")


def _wire(kind, start, repeated):
    return kind, lambda: chain([start], repeat(repeated * 100))


def _build_nested_json(depth):
    return '{"a":' + "[" * (depth - 1) + "]" * (depth - 1) + "}"


_OBJECTS = '{"a":' * 200 + "1" + "}" * 200
_EXTRA = json.loads('{"a":' * 194 + "1" + "}" * 194)
_OPEN_HEADERS = frames.settings() + frames.frame(frames.HEADERS, b"\x88")
_EARLY_HINTS = frames.headers((":status", "103"))
_CHUNKED = _OK + b"transfer-encoding: chunked\r\n\r\n"

FLOODS = {
    "line": ("event_bytes", _body(b"data: ", b"x")),
    "event": ("event_bytes", _body(b"", b"data: xx\n")),
    "text": ("content_bytes", _body(b"", text("x" * 300))),
    "arguments": ("content_bytes", _body(call("{"), fragment("x" * 300))),
    "details": ("content_bytes", _body(b"", chunk({"reasoning_details": [{"data": "x"}] * 50}))),
    "calls": ("tool_calls", _http1(lambda: (call(id=f"c{number}") for number in count()))),
    "gzip bomb": ("event_bytes", _build_gzip_bomb(b"\0")),
    "gzip bomb of blank lines": ("body_bytes", _build_gzip_bomb(b"\n")),
    "deep frame": ("depth", _body(b'data: {"a":' + b"[" * 1_000_000 + b"\n\n", b":")),
    "deep short frame": ("depth", _body(b'data: {"error":' + b"[" * 390 + b"\n\n", b":")),
    "deep short skipped field": ("depth", _body(b'data: {"a":' + b"[" * 390 + b"\n\n", b":")),
    "deep arguments": ("depth", _body(call(_build_nested_json(100_000)) + FINISH + DONE, b":")),
    "deepest allowed": ("released", _body(call(_build_nested_json(200)) + FINISH + DONE, b":")),
    "deepest objects": (
        "released",
        _body(call(_OBJECTS, extra_content=_EXTRA) + FINISH + DONE, b":"),
    ),
    "error body": ("http_status", _body(b"", b"[", head=b"HTTP/1.1 500 No\r\n")),
    "header block": ("header_bytes", _wire(Http1Connection, _OK, b"a: b\r\n")),
    "chunk line": ("header_bytes", _wire(Http1Connection, _CHUNKED + b"1;", b"x")),
    "trailers": ("header_bytes", _wire(Http1Connection, _CHUNKED + b"0\r\n", b"a: b\r\n")),
    "1xx": ("header_bytes", _wire(Http1Connection, b"", b"HTTP/1.1 100 Go\r\n\r\n")),
    "1xx on HTTP/2": ("header_bytes", _wire(Http2Connection, frames.settings(), _EARLY_HINTS)),
    "PING": ("flood", _wire(Http2Connection, frames.OK, frames.A_PING)),
    "unread PING": ("flood", _wire(Http2Connection, frames.OK, frames.A_PING + frames.body(b"\n"))),
    "SETTINGS": ("flood", _wire(Http2Connection, frames.OK, frames.settings())),
    "empty DATA": ("flood", _wire(Http2Connection, frames.OK, frames.frame(frames.DATA))),
    "padding": ("flood", _wire(Http2Connection, frames.OK, frames.frame(0, b"\0", frames.PADDED))),
    "unknown frames": ("flood", _wire(Http2Connection, frames.OK, frames.frame(0x42))),
    "CONTINUATION": (
        "header_bytes",
        _wire(Http2Connection, _OPEN_HEADERS, frames.frame(frames.CONTINUATION, b"\x88" * 4000)),
    ),
    "empty CONTINUATION": (
        "read_error",
        _wire(Http2Connection, _OPEN_HEADERS, frames.frame(frames.CONTINUATION)),
    ),
}


def run(name):
    kind, reads = FLOODS[name][1]
    connection = kind()
    connection.start(machine := StreamMachine(REQUEST))
    for read in reads():
        connection.feed(read)
        if verdict := machine.verdict:
            json.dumps([verdict.to_dict(), verdict.ok and verdict.to_messages()])
            return print(verdict.cause or verdict.failure or verdict.state)
    return None


if __name__ == "__main__":
    import resource

    resource.setrlimit(resource.RLIMIT_AS, (2**30, 2**30))
    resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
    threading.stack_size(128 * 1024)
    threading.Thread(target=run, args=sys.argv[1:]).start()
