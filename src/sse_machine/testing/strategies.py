"""Hypothesis strategies for testing an agent. They need the extra `testing`."""

from dataclasses import replace
from itertools import pairwise
from typing import get_args

lazy from hypothesis import strategies as st

from .._dialects import NAMES
from .._extras import require_extra
from ._answer import Answer, BodyEnding, DamagedStream

__all__ = ["answers", "damaged_streams", "dialects", "endings", "splits"]

require_extra("testing", "hypothesis")

_TEXT = st.text(max_size=12)
_VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | _TEXT,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(_TEXT, inner, max_size=2),
    max_leaves=3,
)
_CALLS = st.tuples(
    st.sampled_from(["delete_files", "transfer"]), st.dictionaries(_TEXT, _VALUES, max_size=2)
)


def dialects() -> st.SearchStrategy[str]:
    """The name of any dialect."""
    return st.sampled_from(NAMES)


def answers(*, min_calls: int = 0, max_calls: int = 3) -> st.SearchStrategy[Answer]:
    """Text, thinking and tool calls with any JSON arguments."""
    return st.builds(
        Answer,
        _TEXT,
        tool_calls=st.lists(_CALLS, min_size=min_calls, max_size=max_calls),
        thinking=_TEXT,
        piece_size=st.integers(4, 30),
    )


def damaged_streams(
    answer: Answer, dialect: str = "chat", *, streamed: bool = True
) -> st.SearchStrategy[DamagedStream]:
    """One of `answer.damaged(dialect, streamed=streamed)`, with any of the `endings`."""
    forms = st.sampled_from(answer.damaged(dialect, streamed=streamed))
    return st.builds(lambda form, ending: replace(form, ending=ending), forms, endings())


def endings() -> st.SearchStrategy[BodyEnding]:
    """How a response ends, for `Turn(ending=...)`. All but `clean` make reading it fail."""
    return st.sampled_from(get_args(BodyEnding))


def splits(data: bytes) -> st.SearchStrategy[list[bytes]]:
    """`data` as the reads that a network might make of it."""
    cuts = st.lists(st.integers(0, len(data)), max_size=12)
    return cuts.map(lambda at: [data[a:b] for a, b in pairwise([0, *sorted(at), len(data)])])
