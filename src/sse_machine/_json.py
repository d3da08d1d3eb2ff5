"""JSON from an untrusted peer: bounded in depth, and never quoted in an error."""

import json
import re
from collections.abc import Iterator, Mapping
from itertools import accumulate
from typing import Any

import msgspec

Json = dict[str, Any]

_MIN_FIND_BYTES = 8192  # from this size, `find` is faster than `replace`
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))
_AS_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")
_TRUNCATED_VALUE = re.compile(r"-|t|tr|tru|f|fa|fal|fals|n|nu|nul")
_TRUNCATED_NUMBER = re.compile(r"(?<=[0-9])(?:\.|[eE][+-]?)")
_TRUNCATED_ESCAPE = re.compile(r"\\?u[0-9a-fA-F]{0,4}")
_encode_compactly = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode
# In Python `1 == True`, so each number is wrapped.
_decode_for_comparing = json.JSONDecoder(
    parse_int=lambda digits: (int(digits),), parse_float=lambda digits: (float(digits),)
).decode
_decode_fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_decode_object = msgspec.json.Decoder(dict[str, Any]).decode


def exceeds_depth(document: bytes, depth: int) -> bool:
    """Call this before decoding, because decoders recurse and can overflow the C stack."""
    if len(document) < _MIN_FIND_BYTES:
        # `replace` searches with memchr, and is three times as fast as `count`.
        if len(document) - len(document.replace(b"{", b"").replace(b"[", b"")) <= depth:
            return False
    elif not _has_more_openers(document, depth):
        return False
    unescaped = document.replace(b"\\\\", b"").replace(b'\\"', b"")
    structure = unescaped.translate(_AS_STEPS, _NOT_STRUCTURE).replace(b'""', b"")
    steps = b"".join(structure.split(b'"')[::2])
    return any(map(depth.__lt__, accumulate(memoryview(steps).cast("b"))))


def _has_more_openers(document: bytes, max_count: int) -> bool:
    for opener in b"{[":
        offset = 0
        while max_count >= 0 and (offset := document.find(opener, offset) + 1):
            max_count -= 1
    return max_count < 0


def parse_strict_object(document: bytes) -> dict[str, Any] | None:
    """The document if it is exactly one standard JSON object: no NaN and no lone surrogate."""
    try:
        return _decode_object(document)
    except ValueError, RecursionError:
        return None


def parse_lenient_object(document: bytes) -> dict[str, Any] | None:
    """The same, but accepting what real servers send and msgspec rejects: NaN and
    lone surrogates."""
    try:
        value = json.loads(document.decode())
    except ValueError, RecursionError:
        return None
    return value if isinstance(value, dict) else None


def parse_bounded_object(document: bytes, depth: int) -> dict[str, Any] | None:
    """`parse_lenient_object`, for bytes whose depth has not been checked yet."""
    return None if exceeds_depth(document, depth) else parse_lenient_object(document)


class _LazyObject(Mapping[str, Any]):
    def __init__(self, fields: dict[str, msgspec.Raw]) -> None:
        self._fields = fields
        self._values: Json = {}

    def __getitem__(self, key: str) -> Any:
        if key not in self._values:
            try:
                self._values[key] = msgspec.json.decode(self._fields[key])
            except ValueError, RecursionError:  # a number out of range, or invalid UTF-8
                valid = bytes(self._fields[key]).decode(errors="replace").encode()
                self._values[key] = get_field(parse_lenient_object(b'{"a":%b}' % valid), "a")
        return self._values[key]

    def narrow(self, key: str, decoder: msgspec.json.Decoder[Any]) -> Mapping[str, Any]:
        try:
            return {
                name: (decoder.decode if name == key else msgspec.json.decode)(raw)
                for name, raw in self._fields.items()
            }
        except ValueError, RecursionError:
            return self

    def get(self, key: str, default: Any = None) -> Any:
        return self[key] if key in self._fields else default

    def __contains__(self, key: object) -> bool:
        return key in self._fields

    def __iter__(self) -> Iterator[str]:
        return iter(self._fields)

    def __len__(self) -> int:
        return len(self._fields)


def parse_lazy_object(document: bytes) -> Mapping[str, Any] | None:
    """`parse_lenient_object`, but a field is built only when it is accessed.

    Most of a request is its conversation, which the validator never needs.
    """
    try:
        return _LazyObject(_decode_fields(document))
    except ValueError, RecursionError:
        return parse_lenient_object(document)


def narrow_field(
    fields: Mapping[str, Any], key: str, decoder: msgspec.json.Decoder[Any]
) -> Mapping[str, Any]:
    """Return `fields`, in which the value at `key` may lack whatever `decoder` skips."""
    return fields.narrow(key, decoder) if type(fields) is _LazyObject else fields


def may_have_duplicate_key(document: bytes, decoded: Json | None = None) -> bool:
    """False for nearly all JSON that has none. Decoding keeps only one of two equal keys, so the
    same value has fewer quotes when it is written again. `decoded` saves decoding `document`."""
    if decoded is not None and document.count(b":") == len(decoded):  # each key has its own colon
        return False
    if b"\\u0022" in document:  # a quote that only the rewritten value would show
        return True
    try:
        rewritten = msgspec.json.encode(decoded or _decode_object(document))
        return rewritten.count(b'"') < document.count(b'"')
    except ValueError, RecursionError:
        return True


def has_duplicate_key(document: bytes, decoded: Json | None = None) -> bool:
    """Whether any object in valid JSON has a duplicate key, after unescaping."""
    if not may_have_duplicate_key(document, decoded):
        return False
    found = False

    def check(pairs: list[tuple[str, Any]]) -> None:
        nonlocal found
        found = found or len(dict(pairs)) < len(pairs)

    # Numbers stay text, since their values do not matter here and huge ones are slow.
    json.loads(document.decode(), object_pairs_hook=check, parse_int=str)
    return found


def is_truncated_json(document: bytes) -> bool:
    """Whether more bytes could have made this valid JSON. msgspec's own message is unreliable."""
    try:
        json.loads(document.decode(errors="replace"))
    except json.JSONDecodeError as error:
        return is_truncation_error(error)
    except ValueError, RecursionError:
        pass
    return False


def is_truncation_error(error: json.JSONDecodeError) -> bool:
    """Whether decoding failed only because the document ended."""
    if error.pos == len(error.doc) or error.msg.startswith("Unterminated string"):
        return True
    if error.msg == "Expecting value":
        return bool(_TRUNCATED_VALUE.fullmatch(error.doc, error.pos))
    pattern = _TRUNCATED_ESCAPE if "escape" in error.msg else _TRUNCATED_NUMBER
    return bool(pattern.fullmatch(error.doc, error.pos))


def is_same_json(first_text: str, second_text: str, depth: int) -> bool:
    """Equal as text, or as JSON objects: a restatement may be formatted differently."""
    if first_text == second_text:
        return True
    documents = [
        text.encode("utf-8", "surrogatepass").strip() or b"{}" for text in (first_text, second_text)
    ]
    if any(exceeds_depth(document, depth) for document in documents):
        return False
    if any(parse_strict_object(document) is None for document in documents):
        return False
    first, second = (_decode_for_comparing(document.decode()) for document in documents)
    return bool(first == second)


def encode_json_text(value: object) -> str:
    return _encode_compactly(value)


def get_field(value: object, *path: str) -> Any:
    """`value[a][b]...`, or `None` if a value on the path is not an object."""
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def join_surrogates(text: str) -> str:
    """Combine surrogate pairs, and replace each lone surrogate with U+FFFD."""
    if text.isascii():
        return text
    return text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")
