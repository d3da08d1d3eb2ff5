"""Detects a duplicate key in arguments that arrived as an object, not as text.

Decoding keeps the last of two equal keys, so the partial call no longer shows them. JSON parsers
disagree on which one wins, so the next consumer of the same bytes might use the other.
"""

import json

from .._json import may_have_duplicate_key
from .state import ParserState


class _DuplicateKey:
    """Replaces an object that has a duplicate key, or that contains such an object."""


def check_object_arguments(parsed: ParserState, key: str) -> None:
    """Call this once for a frame in which fields named `key` gave calls their arguments.

    A duplicate key anywhere else in the frame is not the model's, and rejects nothing.
    """
    if not may_have_duplicate_key(parsed.frame):
        return
    has_found_duplicate = False

    def read_object(pairs: list[tuple[str, object]]) -> _DuplicateKey | None:
        nonlocal has_found_duplicate
        has_duplicate = len(dict(pairs)) < len(pairs)
        has_found_duplicate |= has_duplicate
        if not has_found_duplicate:  # inner objects are read first, so this one can hold none
            return None
        affected_keys = [name for name, value in pairs if _has_duplicate(value)]
        parsed.calls[-1].has_repeated_key |= key in affected_keys
        return _DuplicateKey() if affected_keys or has_duplicate else None

    # Numbers stay text, since their values do not matter here and huge ones are slow.
    json.loads(
        parsed.frame.decode("utf-8", "replace"), object_pairs_hook=read_object, parse_int=str
    )


def _has_duplicate(value: object) -> bool:
    return any(map(_has_duplicate, value)) if type(value) is list else type(value) is _DuplicateKey
