"""Detects that a gateway has retried upstream, and appended the second response to the first.

Chat has no start event, so the only indicator is the chunks' `id`. A changed id alone means
nothing: Azure starts with an empty one, and Groq has given every chunk its own. A splice is a call
that begins again, or comes again, under another id.
"""

import msgspec

from ..._json import exceeds_depth, parse_strict_object
from ..state import ParserState, PartialToolCall


class SpliceDetector:
    __slots__ = ("_call_ids", "_chunk_id", "_index_ids", "_is_renamed", "_parsed", "ids_repeat")

    def __init__(self, parsed: ParserState) -> None:
        self._parsed = parsed
        self._chunk_id: object = None
        # Two consecutive chunks have shared an id, so ids identify responses.
        self.ids_repeat = False
        # The chunk id under which each index, and each call by its index, was first seen.
        self._index_ids: dict[float | None, object] = {}
        self._call_ids: dict[int, object] = {}
        self._is_renamed = False

    def record_chunk_id(self, chunk_id: object) -> None:
        """Once `ids_repeat` is true, this is needed only for chunks that may name a call."""
        if not chunk_id or not isinstance(chunk_id, (str, int)):
            self._chunk_id = None
        elif chunk_id == self._chunk_id:
            self.ids_repeat = True
        else:
            self._chunk_id = chunk_id
            self._parsed.set_response_id(chunk_id)

    def record_fragment(self, index: float | None, name: str, call: PartialToolCall) -> None:
        """Fragments without an index count as having the same one."""
        chunk_id = self._chunk_id
        if chunk_id is None:
            return
        if call.index not in self._call_ids:
            self._parsed.budget.spend(len(str(chunk_id)))
            self._call_ids[call.index] = chunk_id
        first_id = self._index_ids.setdefault(index, chunk_id)
        self._is_renamed |= bool(name) and first_id != chunk_id

    def close(self) -> None:
        self._parsed.spliced = self.ids_repeat and (self._is_renamed or self._is_call_repeated())

    def _is_call_repeated(self) -> bool:
        """Some gateways number the second response's calls after the first's."""
        if len(self._call_ids) < 2 or len(set(self._call_ids.values())) < 2:
            return False
        first_ids: dict[tuple[str, bytes], object] = {}
        for call_index, chunk_id in self._call_ids.items():
            call = self._parsed.calls[call_index]
            if (
                first_ids.setdefault((call.name, self._canonicalize_arguments(call)), chunk_id)
                != chunk_id
            ):
                return True
        return False

    def _canonicalize_arguments(self, call: PartialToolCall) -> bytes:
        """A retried model may change the whitespace or key order of the same arguments."""
        raw = bytes(call.arguments.utf8).strip()
        if raw in (b"", b"null"):
            return b"{}"
        arguments = (
            None if exceeds_depth(raw, self._parsed.limits.depth) else parse_strict_object(raw)
        )
        return raw if arguments is None else msgspec.json.encode(arguments, order="sorted")
