"""The provider behind each proxy, on loopback. The request's model says how it responds.

`paced` writes each event by itself, and `burst` all of them at once. `short` is a small response,
and `truncated` the same without its end. `stalled` stops inside its call, and `parked` does so
until a request for `go` comes. It prints its plain origin, its TLS origin and the file of its
certificate authority.
"""

import json
import socket
import ssl
import sys
import threading
import time
from contextlib import suppress
from functools import cache

import trustme

from .streams import EVENTS, Sample, chat, sample, tokens

_HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
_PACE = 0.003  # longer than the slowest proxy needs for an event, so that none can batch
_go = threading.Event()


@cache
def build_response(model: str) -> Sample:
    if model == "paced":
        return chat([], tokens(EVENTS * 7 // 100), tokens(EVENTS * 3 // 100))
    return sample("chat" if model == "burst" else "short")


@cache
def _writes(model: str) -> list[bytes]:
    events = build_response(model).events[: -4 if model == "truncated" else None]
    writes = [_HEAD, *(b"%x\r\n%b\r\n" % (len(each), each) for each in [*events, b""])]
    if model in ("stalled", "parked"):
        opening, rest = b"".join(writes[:-5]), b"".join(writes[-5:])
        return [opening, rest] if model == "parked" else [opening]
    return writes if model == "paced" else [b"".join(writes)]


def _serve(sock: socket.socket, context: ssl.SSLContext | None) -> None:
    with suppress(OSError):
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        sock = context.wrap_socket(sock, server_side=True) if context else sock
    with suppress(OSError), sock, sock.makefile("rb") as file:
        while file.readline():
            headers = dict(line.lower().split(b":", 1) for line in iter(file.readline, b"\r\n"))
            model = json.loads(file.read(int(headers[b"content-length"])))["model"]
            if model == "go":
                _go.set()
            first, *rest = _writes(model)
            sock.sendall(first)
            for write in rest:
                _go.wait() if model == "parked" else time.sleep(_PACE)
                sock.sendall(write)


def _listen(context: ssl.SSLContext | None) -> int:
    listener = socket.create_server(("127.0.0.1", 0), backlog=4096)

    def accept() -> None:
        while True:
            sock, _ = listener.accept()
            threading.Thread(target=_serve, args=(sock, context), daemon=True).start()

    threading.Thread(target=accept, daemon=True).start()
    return listener.getsockname()[1]


def main() -> None:
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    with authority.cert_pem.tempfile() as path:
        print(f"http://127.0.0.1:{_listen(None)} https://127.0.0.1:{_listen(context)} {path}")
        sys.stdout.flush()
        sys.stdin.read()


if __name__ == "__main__":
    main()
