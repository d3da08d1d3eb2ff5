"""Gemini chunks for a client. Google's clients read far less than the event-stream standard.

They also keep each chunk as a message of the conversation, so chunks are forwarded unchanged
and none is added.
"""

from collections.abc import Sequence
from dataclasses import replace

import msgspec

from ..._framing.framing import EventFrame, NamedEvent, to_named_event
from ..._framing.sse import SSE
from ..._json import Json, join_surrogates
from ..._types.events import ToolCall
from ..encoder import MAX_CHOICES, MAX_REPEATED_ID_LENGTH, Encoder, ErrorNotice, encode
from ..parser import Message
from .parser import GeminiParser

_UNFRAMED = b"error"  # no event of this name is ever accepted, so it can mark ours
_decode_fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_decode_candidates = msgspec.json.Decoder(list[dict[str, msgspec.Raw]]).decode


def _encode(events: Sequence[EventFrame]) -> bytes:
    """One `data:` line an event. Python's client raises on a name, and Node's on two lines."""
    written: list[bytes] = []
    for name, data in map(to_named_event, events):
        line = data.replace(b"\n", b" ")
        written += (line, b"\n") if name == _UNFRAMED else (b"data: ", line, b"\n\n")
    return b"".join(written)


# Python's client raises on a comment too, but skips blank lines.
DATA_ONLY_SSE = replace(SSE, encode=_encode, comment=b"\n\n")


class GeminiEncoder(Encoder):
    def __init__(self, parser: GeminiParser) -> None:
        self._parser = parser
        self._has_checkpoint = False

    def normalize(self, name: bytes, data: bytes) -> list[NamedEvent]:
        self._has_checkpoint = self._has_checkpoint or b'"continuationToken"' in data
        return [(name, data)]

    def keep_alive_event(self, first_buffered: bytes) -> NamedEvent | None:
        """No event would be harmless. google-genai sends a chunk with empty text back as one more
        message, and drops the entire turn from a chat's history if one chunk has no part."""
        return None

    def release(
        self, buffered: Sequence[NamedEvent], calls: Sequence[ToolCall], turn: list[Message]
    ) -> Sequence[NamedEvent]:
        return buffered

    def split_choices(self, document: bytes) -> list[bytes]:
        """Each candidate keeps its own bytes, so that a key sent twice is still seen."""
        try:
            candidates = _decode_candidates(_decode_fields(document)["candidates"])
        except ValueError:
            return []
        if len(candidates) > MAX_CHOICES:
            return []
        envelope: Json = {"usageMetadata": self._parser.usage}
        if len(response_id := self._parser.response_id or "") <= MAX_REPEATED_ID_LENGTH:
            envelope["responseId"] = join_surrogates(response_id)
        responses = ({**envelope, "candidates": [{**each, "index": 0}]} for each in candidates)
        return [msgspec.json.encode(each) for each in responses]

    def build_closing_events(self) -> list[NamedEvent]:
        """After a checkpoint, google-genai takes any error for a disconnect and sends the request
        again, unless it has had a finish reason."""
        if not self._has_checkpoint:
            return []
        return [(b"", encode({"candidates": [{"index": 0, "finishReason": "OTHER"}]}))]

    def error_body(self, notice: ErrorNotice) -> Json:
        error = {
            "code": notice.status,
            "message": notice.message,
            "status": "UNAVAILABLE" if notice.is_retryable else "FAILED_PRECONDITION",
            "details": [
                {
                    "@type": "type.googleapis.com/google.rpc.ErrorInfo",
                    "reason": notice.code,
                    "domain": "sse-machine",
                }
            ],
        }
        return {"error": error | notice.provider_fields}

    def error_events(self, notice: ErrorNotice) -> list[NamedEvent]:
        """Node's client takes an error in an event for an empty chunk. It raises on bare JSON, as
        the server itself sends it, provided that no blank line follows. Standard decoders skip
        that, so both forms are sent."""
        error = encode(self.error_body(notice))
        return [(b"", error), (_UNFRAMED, error)]
