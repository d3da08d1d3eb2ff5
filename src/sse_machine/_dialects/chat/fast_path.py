"""The fast path's chunk: one choice, with one delta of text, of thinking or of arguments.

Nearly every chunk has this shape. Every other field that the parser reads is typed as empty here,
so that msgspec itself rejects a chunk that sets one. Fields are declared in the order in which they
are usually sent, which is the order that msgspec tries.
"""

import re
from string import ascii_letters, digits
from typing import Any, Literal

from msgspec import Struct
from msgspec.json import Decoder, encode

from ..errors import ErrorIndicators


class FastFunction(Struct, gc=False, forbid_unknown_fields=True):
    arguments: str
    name: Literal["", None] = None


class FastFragment(Struct, gc=False, forbid_unknown_fields=True):
    index: int
    function: FastFunction
    id: str | None = None
    type: str | None = None
    custom: None = None


class FastDetail(Struct, gc=False, forbid_unknown_fields=True):
    """One of `reasoning_details`, in which gateways give each delta of thinking once more."""

    type: str
    text: str | None = None
    summary: str | None = None
    format: str | None = None
    index: int | None = None
    id: str | None = None
    signature: Literal["", None] = None


class FastDelta(Struct, gc=False):
    content: str | None = None
    tool_calls: tuple[FastFragment] | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    role: str | None = None  # used only by the encoder
    reasoning_text: None = None
    reasoning_details: list[FastDetail] | None = None
    reasoning_opaque: None = None
    thinking_blocks: None = None
    thought_signature: None = None
    refusal: Literal["", None] = None
    function_call: None = None
    audio: None = None
    images: tuple[()] | None = None
    extra_content: None = None


class FastChoice(Struct, gc=False):
    index: int
    delta: FastDelta
    finish_reason: Literal["", None] = None
    native_finish_reason: Literal["", None] = None
    message: None = None
    usage: None = None
    error: None = None


class FastChunk(ErrorIndicators[None], gc=False, kw_only=True):
    id: str | None = None
    object: Literal["chat.completion.chunk", "chat.completion", "", None] = None
    choices: tuple[FastChoice]
    usage: dict[str, Any] | None = None
    type: None = None


decode_fast = Decoder(FastChunk).decode


def get_delta_texts(chunk: FastChunk) -> set[str | None]:
    """The chunk's delta text, from each field that holds it."""
    delta = chunk.choices[0].delta
    if delta.tool_calls:
        return {delta.tool_calls[0].function.arguments}
    own = delta.content or delta.reasoning_content or delta.reasoning
    return {own, *(each.text or each.summary for each in delta.reasoning_details or ())} - {
        None,
        "",
    }


_PROBE = "a probe"
_decode_string = Decoder(str).decode
_match_padded_suffix = re.compile(rb'(?s)(.*,"(?:obfuscation|p)":")[0-9A-Za-z]*"}').fullmatch
_PADDING = (ascii_letters + digits).encode()


class Template:
    """The bytes around a chunk's delta, which most providers repeat for every token.

    A frame with the same bytes around one JSON string is the same chunk with another delta, so only
    that string has to be decoded. OpenAI and Mistral end each chunk with random letters, to hide
    the token's length, and those may differ too.
    """

    __slots__ = ("_infix", "_is_padded", "_prefix", "_suffix")

    def __init__(self, prefix: bytes, infix: bytes, suffix: bytes) -> None:
        """If the delta text occurs twice, `infix` separates the two occurrences."""
        padded = _match_padded_suffix(suffix)
        self._prefix, self._suffix = prefix, padded[1] if padded else suffix
        self._infix = infix
        self._is_padded = bool(padded)

    def extract_delta(self, frame: bytes) -> str:
        """The frame's delta text, or "" if the frame does not match."""
        rest = frame.removeprefix(self._prefix)
        if rest == frame:
            return ""
        if self._is_padded:
            rest = rest[:-2].rstrip(_PADDING) if rest.endswith(b'"}') else b""
        if (string := rest.removesuffix(self._suffix)) == rest:
            return ""
        if self._infix:
            string, _, repeated = string.partition(self._infix)
            if string != repeated:
                return ""
        try:
            return _decode_string(string)
        except ValueError:
            return ""


def build_template(frame: bytes, delta_text: str, occurrence_count: int) -> Template | None:
    """The bytes of `delta_text` may also occur elsewhere, so a probe string is substituted and
    decoded to verify the template."""
    parts = frame.rsplit(encode(delta_text), occurrence_count)
    if delta_text in ("", _PROBE) or len(parts) <= occurrence_count:
        return None
    if not all(part.rstrip().endswith(b":") for part in parts[:-1]):
        return None
    try:
        is_verified = get_delta_texts(decode_fast(encode(_PROBE).join(parts))) == {_PROBE}
    except ValueError:
        return None
    return Template(parts[0], b"".join(parts[1:-1]), parts[-1]) if is_verified else None
