"""The fields of a Gemini chunk that are read. msgspec skips all others without building them."""

from typing import Any, Literal

from msgspec import Struct, field

from ..errors import ErrorFields, ErrorIndicators


class Content(Struct, gc=False):
    parts: list[dict[str, Any] | None] | None = None


class Candidate(Struct, gc=False, rename="camel"):
    index: Any = None
    content: Content | None = None
    finish_reason: str | int | None = None
    continuation_token: Any = None


class Counts(Struct, gc=False, rename="camel"):
    """A count of an invalid type is ignored, and does not invalidate the chunk."""

    prompt_token_count: Any = None
    candidates_token_count: Any = None
    thoughts_token_count: Any = None
    total_token_count: Any = None
    cached_content_token_count: Any = None
    tool_use_prompt_token_count: Any = None


class Chunk(ErrorFields):
    candidates: list[Candidate] | None = None
    usage: Counts | list[Any] | str | int | float | bool | None = field(
        default=None, name="usageMetadata"
    )
    prompt_feedback: Any = field(default=None, name="promptFeedback")
    response_id: Any = field(default=None, name="responseId")


# The fast path's chunk: one candidate with one part, which is a delta of text or of thinking. Every
# other field that the parser reads is typed as empty, so msgspec rejects a chunk that sets one.


class _FastPart(Struct, gc=False, forbid_unknown_fields=True):
    text: str
    thought: bool = False


class _FastContent(Struct, gc=False):
    parts: tuple[_FastPart]


class _FastCandidate(Struct, gc=False, rename="camel"):
    content: _FastContent
    index: Literal[0] = 0
    finish_reason: None = None


class FastChunk(ErrorIndicators[None], gc=False):
    candidates: tuple[_FastCandidate]
    usage: Counts | None = field(default=None, name="usageMetadata")
    response_id: str | None = field(default=None, name="responseId")
    prompt_feedback: None = field(default=None, name="promptFeedback")
    object: None = None
    type: None = None
