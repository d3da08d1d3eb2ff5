"""Converts a non-streaming response into the shape of a chunk, so that one parser serves both.

An SDK would have accepted almost anything here, so only a call's own fields can make the response
invalid. Any other field of an unexpected type is parsed leniently, or treated as absent.
"""

from typing import Any

import msgspec

from ..._json import encode_json_text, has_duplicate_key, parse_lenient_object
from ..encoder import MAX_CHOICES, encode
from ..errors import drop_blank_error
from .calls import convert
from .chunks import Choice, Delta
from .content import extract_text

_decode_fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_decode_list = msgspec.json.Decoder(list[msgspec.Raw]).decode


def as_choice(fields: dict[str, Any]) -> Choice:
    """A choice whose `delta` is its complete message. Azure sends none when its content filter
    triggers."""
    message = fields.get("message")
    if not isinstance(message, dict):
        message = {"content": message}
    refusal = message.get("refusal")
    normalized = {
        "tool_calls": message.get("tool_calls") or None,
        "function_call": message.get("function_call") or None,
        "refusal": extract_text(refusal, "text", is_lenient=True) if refusal else None,
    }
    usage = fields.get("usage")
    return Choice(
        delta=convert(message | normalized, Delta),
        finish_reason=_as_reason(fields.get("finish_reason")),
        native_finish_reason=_as_reason(fields.get("native_finish_reason")),
        usage=usage if isinstance(usage, dict) else None,
        error=drop_blank_error(fields.get("error")),
    )


def _as_reason(reason: object) -> str:
    """A non-string finish reason counts as an unknown one."""
    return reason if isinstance(reason, str) else encode_json_text(reason) if reason else ""


def split_choices(document: bytes, envelope: dict[str, Any]) -> list[bytes]:
    """One response for each choice. Choices keep their bytes, so a duplicate key in one is still
    detected."""
    try:
        choices = [*map(bytes, _decode_list(_decode_fields(document)["choices"]))]
    except ValueError:  # NaN, or a lone surrogate
        fields = parse_lenient_object(document)
        if fields is None or has_duplicate_key(document):
            return []
        choices = [*map(encode, fields["choices"])]
    if len(choices) > MAX_CHOICES:
        return []
    prefix = encode({**envelope, "choices": []}).removesuffix(b"]}")
    return [b"%b%b]}" % (prefix, choice) for choice in choices]
