"""A response's status and headers, and what they say about its body.

Headers are untrusted input, so none makes these functions raise. One that is malformed, or that
contradicts another, gives `None` or `UNKNOWN` and is never guessed at.
"""

# ruff: noqa: SLF001 - these functions stand for methods, which would be public.

import re
from dataclasses import dataclass, field
from datetime import UTC, datetime
lazy from email.utils import parsedate_to_datetime  # it loads `socket` and `random`

from .._types.enums import FramingClass, ProtocolClass
from .headers import HeaderPairs, Headers, as_pairs

# All that is ever read from a head; a capture keeps these and no others.
HEADERS_READ = (
    "content-encoding",
    "content-length",
    "content-type",
    "date",
    "retry-after",
    "retry-after-ms",
    "transfer-encoding",
    "x-amzn-errortype",
    "x-should-retry",
)

_HTTP1_VERSIONS = ("1.0", "1.1")
_LENGTH = re.compile(r"[0-9]{1,20}")
_SECONDS = re.compile(r"[0-9]{1,12}(?:\.[0-9]{1,9})?")


@dataclass(frozen=True, slots=True, init=False)
class ResponseHead:
    """The status, HTTP version and headers of a response, for `StreamMachine.begin`.

    `redirected` says that a redirect was followed on the way to it. `decoded` says that the
    caller's HTTP client has already undone the content encoding.
    """

    status: int
    http_version: str
    headers: HeaderPairs = field(repr=False)
    redirected: bool
    decoded: bool
    _first_values: dict[str, str] = field(init=False, repr=False, compare=False)
    _length: int | None = field(init=False, repr=False, compare=False)

    def __init__(
        self,
        status: int,
        http_version: str,
        headers: Headers,
        *,
        redirected: bool = False,
        decoded: bool = False,
    ) -> None:
        if not isinstance(status, int) or not isinstance(http_version, str):
            raise TypeError("status must be an integer, and http_version text such as '1.1'")
        version = http_version.upper().removeprefix("HTTP/")
        object.__setattr__(self, "status", int(status))
        object.__setattr__(self, "http_version", "2" if version == "2.0" else version)
        object.__setattr__(self, "headers", pairs := as_pairs(headers))
        object.__setattr__(self, "_first_values", values := dict(pairs[::-1]))
        length = _parse_length(self) if "content-length" in values else None
        object.__setattr__(self, "_length", length)
        object.__setattr__(self, "redirected", redirected)
        object.__setattr__(self, "decoded", decoded)


def first_header(head: ResponseHead, name: str) -> str:
    return head._first_values.get(name, "").strip()


def get_header_tokens(head: ResponseHead, name: str) -> list[str]:
    """The comma-separated values of every header of that name, in lower case."""
    tokens: list[str] = []
    if name in head._first_values:
        for key, value in head.headers:
            if key == name:
                tokens += map(str.strip, value.lower().split(","))
    return tokens


def is_success(head: ResponseHead | None) -> bool:
    """Whether the status is 2xx. A machine that was given no head assumes that it is."""
    return head is None or 200 <= head.status < 300


def media_type(head: ResponseHead) -> str:
    return first_header(head, "content-type").partition(";")[0].strip().lower()


def encodings(head: ResponseHead) -> list[str]:
    if "content-encoding" not in head._first_values:
        return []
    tokens = get_header_tokens(head, "content-encoding")
    return [token for token in tokens if token not in ("", "identity")]


def protocol_class(head: ResponseHead) -> ProtocolClass:
    if head.http_version in _HTTP1_VERSIONS:
        return ProtocolClass.HTTP1
    return ProtocolClass.HTTP2 if head.http_version == "2" else ProtocolClass.OTHER


def declared_length(head: ResponseHead) -> int | None:
    """The content length, unless it is absent, malformed or contradicted."""
    return head._length


def _parse_length(head: ResponseHead) -> int | None:
    length, *others = set(get_header_tokens(head, "content-length"))
    is_contradicted = others or "transfer-encoding" in head._first_values
    return None if is_contradicted or not _LENGTH.fullmatch(length) else int(length)


def framing_class(head: ResponseHead) -> FramingClass:
    """How the end of the body is marked, and so whether truncation can be detected.

    Only the headers can say. h11 reports a truncated close-delimited body like a complete one.
    """
    if head.http_version not in _HTTP1_VERSIONS:
        return FramingClass.HTTP2_STREAM if head.http_version == "2" else FramingClass.UNKNOWN
    if "content-length" in head._first_values:
        return FramingClass.UNKNOWN if head._length is None else FramingClass.KNOWN_LENGTH
    codings = get_header_tokens(head, "transfer-encoding")
    if not codings:
        return FramingClass.CLOSE_DELIMITED
    is_chunked = codings == ["chunked"] and head.http_version == "1.1"
    return FramingClass.CHUNKED if is_chunked else FramingClass.UNKNOWN


def retry_after(head: ResponseHead) -> float | None:
    """Seconds to wait. A date counts from the response's own `Date`, so no clock is read."""
    if _SECONDS.fullmatch(milliseconds := first_header(head, "retry-after-ms")):
        return float(milliseconds) / 1000  # OpenAI and Azure send this finer one as well
    value = first_header(head, "retry-after")
    if _SECONDS.fullmatch(value):
        return float(value)
    then = _parse_date(value)
    now = then and _parse_date(first_header(head, "date"))
    return max(0.0, (then - now).total_seconds()) if then and now else None


def _parse_date(text: str) -> datetime | None:
    if not text:
        return None
    try:
        date = parsedate_to_datetime(text)
    except ValueError, OverflowError:
        return None
    return date if date.tzinfo else date.replace(tzinfo=UTC)  # HTTP's dates are in UTC
