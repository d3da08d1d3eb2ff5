"""HTTP/2 frames written by hand, so that a test can send what no library would."""

import hpack

DATA, HEADERS, _, RST_STREAM, SETTINGS, _, PING, GOAWAY, WINDOW_UPDATE, CONTINUATION = range(10)
END_STREAM, END_HEADERS, PADDED = 0x1, 0x4, 0x8


def frame(kind, payload=b"", flags=0, stream=1):
    header = len(payload).to_bytes(3, "big") + bytes([kind, flags]) + stream.to_bytes(4, "big")
    return header + payload


def headers(*pairs, flags=0, stream=1):
    block = hpack.Encoder().encode([hpack.NeverIndexedHeaderTuple(*pair) for pair in pairs])
    return frame(HEADERS, block, flags | END_HEADERS, stream)


def settings(*pairs):
    payload = b"".join(key.to_bytes(2, "big") + value.to_bytes(4, "big") for key, value in pairs)
    return frame(SETTINGS, payload, stream=0)


def goaway(last_stream, code=0):
    return frame(GOAWAY, last_stream.to_bytes(4, "big") + code.to_bytes(4, "big"), stream=0)


def window_update(size, stream):
    return frame(WINDOW_UPDATE, size.to_bytes(4, "big"), stream=stream)


def body(data):
    return b"".join(
        frame(DATA, data[offset : offset + 16384]) for offset in range(0, len(data), 16384)
    )


def parse_sent_frames(data):
    """(kind, flags, payload) of each frame that a client wrote."""
    data, frames = data.removeprefix(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"), []
    while data:
        end = 9 + int.from_bytes(data[:3], "big")
        frames.append((data[3], data[4], data[9:end]))
        data = data[end:]
    return frames


OK = settings() + headers((":status", "200"))
END = frame(DATA, flags=END_STREAM)
A_PING = frame(PING, bytes(8), stream=0)
RESET = frame(RST_STREAM, bytes(4))
