"""Serves the sample streams on loopback, at /NAME/MODE/..., over HTTP/1.1 and HTTP/2 with TLS.

The mode `paced` writes each event by itself, `burst` writes them all at once, and `gzip` writes a
long compressed stream at once. It prints both origins and the file of its certificate authority.
"""

import gzip
import socket
import ssl
import sys
import threading
import time
from contextlib import suppress
from functools import cache, partial

import h2.config
import h2.connection
import h2.events
import trustme

from .streams import repeated, sample

_HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n"
# Longer than most parsers here need for an event, so that each write is read by itself.
_PACE = 0.0002


def _write(sock: socket.socket, writes: list[bytes], mode: str) -> None:
    for write in writes if mode == "paced" else [b"".join(writes)]:
        sock.sendall(write)
        time.sleep(_PACE)


@cache
def _http1_writes(name: str, mode: str) -> list[bytes]:
    head, payloads = _HEAD, sample(name).events
    if mode == "gzip":
        head += b"content-encoding: gzip\r\n"
        payloads = [gzip.compress(b"".join(repeated().events))]
    chunks = [b"%x\r\n%b\r\n" % (len(payload), payload) for payload in payloads]
    return [head + b"\r\n", *chunks, b"0\r\n\r\n"]


def _serve_http1(sock: socket.socket) -> None:
    with suppress(OSError), sock, sock.makefile("rb") as file:
        while request_line := file.readline():
            headers = dict(line.lower().split(b":", 1) for line in iter(file.readline, b"\r\n"))
            file.read(int(headers.get(b"content-length", 0)))
            _, name, mode, *_ = request_line.split()[1].decode().split("/")
            _write(sock, _http1_writes(name, mode), mode)


def _http2_writes(http: h2.connection.H2Connection, stream: int, name: str) -> list[bytes]:
    """Every client here opens windows that are larger than a stream, so none is waited for."""
    http.send_headers(stream, [(":status", "200"), ("content-type", "text/event-stream")])
    writes = [http.data_to_send()]
    for event in sample(name).events:
        http.send_data(stream, event)
        writes.append(http.data_to_send())
    http.end_stream(stream)
    return [*writes, http.data_to_send()]


def _serve_http2(context: ssl.SSLContext, plain: socket.socket) -> None:
    http = h2.connection.H2Connection(h2.config.H2Configuration(False, header_encoding="ascii"))
    http.initiate_connection()
    with suppress(OSError), context.wrap_socket(plain, server_side=True) as sock:
        while data := sock.recv(65536):
            for event in http.receive_data(data):
                if isinstance(event, h2.events.RequestReceived):
                    _, name, mode, *_ = dict(event.headers)[":path"].split("/")
                elif isinstance(event, h2.events.DataReceived):
                    http.acknowledge_received_data(event.flow_controlled_length, event.stream_id)
                elif isinstance(event, h2.events.StreamEnded):
                    _write(sock, _http2_writes(http, event.stream_id, name), mode)
            sock.sendall(http.data_to_send())


def _listen(serve) -> int:
    listener = socket.create_server(("127.0.0.1", 0))

    def accept() -> None:
        while True:
            sock, _ = listener.accept()
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=serve, args=(sock,), daemon=True).start()

    threading.Thread(target=accept, daemon=True).start()
    return listener.getsockname()[1]


def main() -> None:
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    context.set_alpn_protocols(["h2"])
    plain, secure = _listen(_serve_http1), _listen(partial(_serve_http2, context))
    with authority.cert_pem.tempfile() as path:
        print(f"http://127.0.0.1:{plain} https://127.0.0.1:{secure} {path}", flush=True)
        sys.stdin.read()


if __name__ == "__main__":
    main()
