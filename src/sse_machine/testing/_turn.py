"""One scripted HTTP response, with its faults.

An invalid option raises when the turn is made, in the test, and not later in the server's thread.
"""

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Literal, get_args

from ._answer import Answer, reply_of
from ._scripts.script import dump
from ._writing import BodyWriter

Ending = Literal[
    "clean", "dirty", "reset", "goaway", "stall", "pings", "short_length", "error_event"
]
Framing = Literal["chunked", "length", "close"]

_CHOICES = {"ending": get_args(Ending), "framing": get_args(Framing)}
_ERROR_BODY = b'{"error": {"message": "The scripted provider refuses this request."}}'


@dataclass(frozen=True)
class Turn:
    """A response to play. `body` is an `Answer`, or raw bytes: one value, or one per write.

    What is sent is truncated to `cut_at_event` events or `cut_at_byte` bytes (negative numbers
    count from the end), and `marker=False` leaves out the terminal event. Then comes the `ending`:

    - `clean`: the HTTP framing ends properly, as when a proxy hides a dead upstream.
    - `dirty`: the connection closes with the framing unfinished.
    - `reset`: RST_STREAM on HTTP/2, a TCP reset on HTTP/1.1.
    - `goaway`: a GOAWAY with an error on HTTP/2, and then as `dirty`.
    - `stall`, `pings`: silence, or comments only, until the client leaves.
    - `short_length`: content-length promised more.
    - `error_event`: the dialect's error event, and then as `clean`.

    `framing` applies to HTTP/1.1; on HTTP/2, `length` adds a content-length. `graceful_goaway`
    announces a shutdown after the head. `delay` is the seconds before the head, and `pace` those
    between writes.

    `whole=True` sends one JSON document in place of a stream. A document has no events, so
    `cut_at_event` and `marker=False` truncate it to half, and `error_event` takes its place.
    """

    body: Answer | bytes | Sequence[bytes] = b""
    _: KW_ONLY
    cut_at_event: int | None = None
    cut_at_byte: int | None = None
    marker: bool = True
    ending: Ending = "clean"
    status: int = 200
    headers: Mapping[str, str] = field(default_factory=dict)
    framing: Framing = "chunked"
    gzip: bool = False
    graceful_goaway: bool = False
    delay: float = 0.0
    pace: float = 0.0
    whole: bool = False

    def __post_init__(self) -> None:
        for name, choices in _CHOICES.items():
            if getattr(self, name) not in choices:
                raise ValueError(f"{name} must be one of: {', '.join(choices)}")
        writes: Sequence[object] = self.body if isinstance(self.body, list | tuple) else [self.body]
        if any(issubclass(each, str | Mapping) for each in {*map(type, writes)} - {bytes}):
            raise TypeError("a turn's body is an Answer or bytes: for text, write Answer(text)")


def to_turn(scripted: object) -> Turn:
    if isinstance(scripted, Answer):
        return Turn(scripted)
    if not isinstance(scripted, Turn):
        raise TypeError(
            f"a scripted turn must be a Turn or an Answer, not {type(scripted).__name__}"
        )
    return scripted


def build_error_turn(status: int, message: str) -> Turn:
    error = {"type": "invalid_request_error", "message": message}
    return Turn(dump({"type": "error", "error": error}), status=status)


def build_body_writes(turn: Turn, writer: BodyWriter) -> list[bytes]:
    writes = _build_document(turn, writer) if turn.whole else _build_events(turn, writer)
    if turn.cut_at_byte is not None:
        remaining_bytes = len(range(sum(map(len, writes)))[: turn.cut_at_byte])
        for index, write in enumerate(writes):
            writes[index], remaining_bytes = (
                write[:remaining_bytes],
                max(0, remaining_bytes - len(write)),
            )
    if turn.ending == "error_event":
        writes = [writer.error_document()] if turn.whole else [*writes, writer.error_event()]
    if turn.gzip:
        compressor = zlib.compressobj(wbits=16 + zlib.MAX_WBITS)
        writes = [
            compressor.compress(each) + compressor.flush(zlib.Z_SYNC_FLUSH) for each in writes
        ]
        if turn.ending in ("clean", "error_event"):
            writes.append(compressor.flush())
    return [write for write in writes if write]


def _build_events(turn: Turn, writer: BodyWriter) -> list[bytes]:
    trailer_count = 0
    if isinstance(turn.body, Answer):
        written = writer.script.stream(reply_of(turn.body))
        writes, trailer_count = writer.events(written), len(written.trailer)
    elif isinstance(turn.body, bytes):
        writes = [turn.body or (_ERROR_BODY if turn.status >= 400 else b"")]
    else:
        writes = list(turn.body)
    return (writes if turn.marker else writes[: -1 - trailer_count])[: turn.cut_at_event]


def _build_document(turn: Turn, writer: BodyWriter) -> list[bytes]:
    if not isinstance(turn.body, Answer):
        return _build_events(turn, writer)
    document = writer.document(reply_of(turn.body))
    is_truncated = turn.cut_at_event is not None or not turn.marker
    return [document[: len(document) // 2] if is_truncated else document]


def build_response_headers(turn: Turn, stream_type: str, body_size: int) -> dict[str, str]:
    is_stream = turn.status < 300 and not turn.whole
    headers = {"content-type": stream_type if is_stream else "application/json"}
    if turn.gzip:
        headers["content-encoding"] = "gzip"
    if turn.framing == "length" or turn.ending == "short_length":
        is_satisfied = turn.ending in ("clean", "error_event")
        headers["content-length"] = str(body_size if is_satisfied else body_size + 1_000_000)
    return headers | {name.lower(): value for name, value in turn.headers.items()}
