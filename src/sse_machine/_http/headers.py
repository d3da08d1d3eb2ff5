"""Turns headers in any form that callers pass into one form, and checks that they are safe to send.

A header's value may be a key, so no error here quotes one.
"""

import re
from collections.abc import Iterable, Mapping

type Headers = (
    Mapping[str, str]
    | Mapping[bytes, bytes]
    | Mapping[str | bytes, str | bytes]
    | Iterable[tuple[str | bytes, str | bytes]]
)
type HeaderPairs = tuple[tuple[str, str], ...]

_NAME = re.compile(r"[-!#$%&'*+.^_`|~0-9a-z]+")
_VALUE = re.compile(r"(?:[!-~](?:[ \t!-~]*[!-~])?)?")
_SET_BY_CONNECTION = frozenset(
    {
        "connection",
        "content-length",
        "host",
        "keep-alive",
        "proxy-connection",
        "te",
        "transfer-encoding",
        "upgrade",
    }
)


def as_pairs(headers: Headers) -> HeaderPairs:
    """Text pairs with lower-case names."""
    items = headers.items() if hasattr(headers, "items") else headers
    return tuple(
        [
            (name.decode("latin-1").lower(), value.decode("latin-1"))
            if type(name) is bytes and type(value) is bytes
            else (_as_text(name).lower(), _as_text(value))
            for name, value in items
        ]
    )


def _as_text(part: object) -> str:
    if isinstance(part, bytes):
        return part.decode("latin-1")
    if isinstance(part, str):
        return part
    raise ValueError("header names and values must be text or bytes")


def overlay(below: HeaderPairs, above: HeaderPairs) -> HeaderPairs:
    """Both lists, where a name in `above` replaces every header of that name in `below`."""
    replaced = {name for name, _ in above}
    return (*(pair for pair in below if pair[0] not in replaced), *above)


def check_sendable(headers: HeaderPairs) -> None:
    """Raise `ValueError` for a header that must not be sent.

    The libraries cannot be left to do this: h2 sends CR, LF and NUL as they are, and h11's error
    quotes the value.
    """
    for name, value in headers:
        if not _NAME.fullmatch(name):
            raise ValueError("a header name has a character that HTTP does not allow")
        if name in _SET_BY_CONNECTION:
            raise ValueError(f"the {name} header is set by the connection")
        if not _VALUE.fullmatch(value):
            raise ValueError(
                "a header value or the API key has a line break, whitespace at either end "
                "or a character outside printable ASCII"
            )
