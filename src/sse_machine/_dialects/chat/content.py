"""The text of a chat delta, in each of the forms that providers give it.

`content` is a string at OpenAI, and a list of parts at Mistral and some gateways. Servers that
parse each token as JSON send `0` or `true` in place of their text. A tool call among the parts is
detected here, so that it is never silently dropped.
"""

from collections.abc import Iterator
from typing import Any

from ..._json import encode_json_text, get_field
from ..._types.rules import InvalidFrame, Rule

_CALL_PARTS = ("tool_use", "tool_call", "function_call")
_MEDIA_KEYWORDS = ("image", "audio", "video", "file")


def get_parts(field: object) -> list[Any]:
    """An object is treated as a list of one part."""
    return field if isinstance(field, list) else [field] if isinstance(field, dict) else []


def extract_text(field: object, *keys: str, is_lenient: bool = False) -> str:
    """A field's text. Of a part that is an object, the fields named by `keys` are taken.

    In a stream, a part that cannot be read may be a malformed frame. A non-streaming response has
    no frames, so it is read with `is_lenient`, which skips such a part.
    """
    if isinstance(field, str):
        return field
    if isinstance(field, int | float):
        return encode_json_text(field) if "text" in keys else ""
    return "".join(_iter_texts(get_parts(field), keys, is_lenient))


def _iter_texts(parts: list[Any], keys: tuple[str, ...], is_lenient: bool) -> Iterator[str]:
    for part in parts:
        if isinstance(part, str):
            yield part if "text" in keys else ""
            continue
        for delta_text in (
            [part.get(key) or "" for key in keys] if isinstance(part, dict) else [None]
        ):
            if isinstance(delta_text, str):
                yield delta_text
            elif isinstance(delta_text, list):  # Mistral's thinking is a list of text parts
                yield from _iter_texts(delta_text, ("text",), is_lenient)
            elif not is_lenient:
                raise InvalidFrame(Rule.FIELD_TYPE)


def contains_call(content: object) -> bool:
    """Gateways that translate from Anthropic's API sometimes leave a `tool_use` block here."""
    parts = get_parts(content)
    return bool(parts) and any(get_field(part, "type") in _CALL_PARTS for part in parts)


def contains_media(content: object) -> bool:
    """Each gateway has its own types for such a part: `image_url`, `output_audio` and so on."""
    kinds = (str(get_field(part, "type")) for part in get_parts(content))
    return any(word in kind for kind in kinds for word in _MEDIA_KEYWORDS)


def is_thought(extra_content: object) -> bool:
    """Gemini's chat endpoint sends thoughts as content, flagged under the vendor's name."""
    vendors = extra_content.values() if isinstance(extra_content, dict) else ()
    return any(get_field(vendor, "thought") is True for vendor in vendors)
