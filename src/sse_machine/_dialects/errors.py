"""The shapes in which providers report an error, in any dialect.

Gateways mix these shapes freely, so they are read in one place. Nothing here raises.
"""

import re
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import asdict

from .._json import Json, get_field, join_surrogates, parse_bounded_object
from .._types.events import ProviderError

ERROR_BODY_BYTES = 64 * 1024

# The codes in `base_resp.status_code` that MiniMax documents, by whether it advises a retry.
_RETRYABLE_CODES = ("1000", "1001", "1002", "1024", "1033", "1039", "1041", "2045")
_PERMANENT_CODES = ("1004", "1008", "1026", "1027", "1042", "2013", "2049", "2056")
_CLIENT_FIELDS = (
    *("type", "code", "status", "param", "details"),
    *("retry_after", "resets_at", "resets_in_seconds", "plan_type"),
)
_DURATION = re.compile(r"[0-9]{1,12}(?:\.[0-9]{1,9})?s")


@dataclass(frozen=True, slots=True)
class ErrorReport:
    provider_error: ProviderError
    labels: tuple[str | int, ...]  # every code, status and type given, which determine retryability
    is_permanent: bool | None = None  # set where the error's meaning is known for certain
    retry_after: float | None = None  # seconds, if the error specifies a retry delay
    fields: Json = field(default_factory=dict)  # those by which clients compact, wait or fall back


class ErrorIndicators[Value](Struct, gc=False, kw_only=True):
    """The fields at the top of an event that indicate an error, as a base for decoders' types.

    A fast path derives from `ErrorIndicators[None]`, so that msgspec itself rejects an event that
    could be an error. `object` and `type` may be "error" too, but each dialect has its own use for
    them.
    """

    error: Value | None = None
    error_type: Value | Literal["", None] = None
    error_message: Value | Literal["", None] = None
    base_resp: Value | None = None
    x_groq: Value | None = None

    def find_gateway_error(self) -> ErrorReport | None:
        """An error in one of the shapes that have no `error` at the top."""
        if self.error_type or self.error_message or self.base_resp or self.x_groq:
            return find_error(asdict(self))
        return None


class ErrorFields(ErrorIndicators[Any]):
    """Every field that `find_error` reads."""

    object: Any = None
    type: Any = None
    message: Any = None  # the message and the code of a flat error
    code: Any = None

    def find_error(self) -> ErrorReport | None:
        if (
            self.error
            or self.type == "error"
            or self.object == "error"
            or self.error_type
            or self.error_message
            or self.base_resp
            or self.x_groq
        ):
            return find_error(asdict(self))
        return None


def find_error(document: object) -> ErrorReport | None:
    """The error that a JSON object reports, if any."""
    if error := get_field(document, "error") or get_field(document, "x_groq", "error"):
        return read_error(error)
    if get_field(document, "base_resp", "status_code") not in (None, 0, "0"):
        return _read_base_resp(get_field(document, "base_resp"))
    kind, message = get_field(document, "error_type"), get_field(document, "error_message")
    if kind or message:
        return read_error({"type": kind, "message": message or get_field(document, "message")})
    is_error = "error" in (get_field(document, "object"), get_field(document, "type"))
    return read_error(document) if is_error else None


def drop_blank_error(error: object) -> object:
    """Servers written in Go fill every field, so an error with no message or code is treated as
    absent."""
    return None if isinstance(error, dict) and not any(error.values()) else error


def read_error(error: object) -> ErrorReport:
    """Parse a value that is known to be an error: an object, a string or `None`."""
    keys = ("message", "Message", "status_msg", "detail")
    messages = (error, *(get_field(error, key) for key in keys))
    message = next(
        (join_surrogates(each) for each in messages if isinstance(each, str) and each), None
    )
    given = (get_field(error, key) for key in ("code", "status_code", "type", "status", "__type"))
    labels = tuple(
        join_surrogates(each) if type(each) is str else each
        for each in given
        if type(each) in (str, int) and each not in ("", "error")
    )
    provider_error = ProviderError(message, labels[0] if labels else None)
    fields = {
        key: value
        for key in _CLIENT_FIELDS
        if (value := get_field(error, key)) and value != "error"
    }
    retry_after = _find_retry_delay(get_field(error, "details"))
    return ErrorReport(provider_error, labels, retry_after=retry_after, fields=fields)


def _find_retry_delay(details: object) -> float | None:
    """Google lists a `RetryInfo` among an error's details, and sends no header."""
    for detail in details if isinstance(details, list) else ():
        delay = get_field(detail, "retryDelay")
        if isinstance(delay, str) and _DURATION.fullmatch(delay):
            return float(delay.removesuffix("s"))
    return None


def read_error_text(text: bytes, depth: int) -> ErrorReport:
    """Parse bytes that are known to report an error, as JSON or as plain text."""
    # Gemini wraps the object in a list.
    document = parse_bounded_object(text.strip().removeprefix(b"[").removesuffix(b"]"), depth)
    message = text[:ERROR_BODY_BYTES].decode("utf-8", "replace").strip()
    return find_error(document) or read_error(document or message)


def _read_base_resp(status: object) -> ErrorReport:
    report = read_error(status)
    code = str(report.provider_error.code)
    is_known = code in _RETRYABLE_CODES or code in _PERMANENT_CODES
    return replace(report, is_permanent=code in _PERMANENT_CODES) if is_known else report
