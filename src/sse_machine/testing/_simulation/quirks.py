"""Ways in which valid streams of any dialect differ. None changes what the model meant."""

from collections.abc import Callable
from typing import Any


def _unchanged(events: list[Any]) -> list[Any]:
    return events


def _infinite_logprobs(events: list[Any]) -> list[Any]:
    return [{**e, "logprob": float("-inf")} if isinstance(e, dict) else e for e in events]


EVENT_QUIRKS = (_unchanged, _infinite_logprobs)

# Each rewrites one encoded event.
SSE_QUIRKS: dict[str, Callable[[bytes], bytes]] = {
    "plain": bytes,
    "CRLF": lambda event: event.replace(b"\n", b"\r\n"),
    "CR": lambda event: event.replace(b"\n", b"\r"),
    "comments": lambda event: b": keep-alive\n\n" + event,
    "keep-alives as data": lambda event: b"data: ping\n\n" + event,
    "ids": lambda event: b"id: 7\nretry: 50\n" + event,
    "no space": lambda event: event.replace(b"data: ", b"data:", 1),
    "two lines": lambda event: event.replace(b"data: {", b"data: {\ndata: ", 1),
}
