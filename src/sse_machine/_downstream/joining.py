"""Passes what is about to be delivered through the call's `Joiner`."""

from collections.abc import Sequence
from typing import cast

from .._dialects.joiner import Joiner
from .._dialects.parser import Parser
from .._framing.framing import EventFrame, Framer, NamedEvent, to_named_event
from .._response.machine import StreamMachine
from .._types.options import CallOptions
from .._types.rules import Rule
from .._types.spec import CallSpec
from .attempt import Attempt, NewBody
from .buffer import EventBuffer

_UNLIMITED = 2**62  # the machine has applied the limits
# Each search decodes all of the text, so the text must grow by a fraction to keep the time linear.
_GROWTH_DIVISOR = 64


class JoinStage:
    """Lasts for an attempt. That of a continuation forwards nothing until its anchor is found.

    `joined_chunks` collects the output of all attempts, unless it is `None`.
    """

    def __init__(
        self,
        joiner: Joiner,
        attempt: Attempt,
        machine: StreamMachine,
        joined_chunks: list[bytes] | None,
    ) -> None:
        self._joiner, self._machine, self._joined_chunks = joiner, machine, joined_chunks
        self._unmatched = attempt.continuation
        self._next_check_size, self._had_call = 0, False
        self._framer: Framer | None = None
        joiner.begin_attempt(is_request_changed=type(attempt.change) is NewBody)

    def match_anchor(self, buffer: EventBuffer) -> None:
        """Start forwarding once the anchor is found, or reject the attempt once it cannot be."""
        machine, continuation = self._machine, self._unmatched
        parsed = machine.parsed
        if continuation is None or machine.verdict:
            return
        size = len(parsed.text.utf8)
        if size < self._next_check_size and parsed.tool_seen == self._had_call:
            return
        self._next_check_size, self._had_call = size + 1 + size // _GROWTH_DIVISOR, parsed.tool_seen
        text = str(parsed.text)
        # A call ends the text that can be forwarded live.
        is_final = parsed.tool_seen and continuation.anchor in text
        offset = continuation.find_offset(text, is_final)
        if isinstance(offset, int):
            self._joiner.skip_count, self._unmatched = offset, None
            buffer.start_forwarding()
        elif offset not in (None, Rule.NOTHING_ADDED):
            machine.reject(cast(Rule, offset))

    def join(self, data: bytes) -> bytes:
        machine, framing = self._machine, self._machine.framing
        if self._unmatched:  # so this is the release
            self._joiner.skip_count = self._unmatched.get_final_offset(str(machine.parsed.text))
            self._unmatched = None
        self._framer = self._framer or framing.framer(_UNLIMITED)
        output = []
        for frame in self._framer.feed(data):
            name, payload = to_named_event(cast(EventFrame, frame))
            events: Sequence[NamedEvent] | None = None
            if isinstance(name, bytes):
                events = self._joiner.join(name, payload)
            output.append(framing.comment if events is None else framing.encode(events))
        joined = b"".join(output)
        if self._joined_chunks is not None:
            self._joined_chunks.append(joined)
        return joined


def parse_joined_stream(
    spec: CallSpec, options: CallOptions, media_type: str, chunks: list[bytes]
) -> Parser:
    machine = StreamMachine(spec, policy=options.policy, limits=options.limits)
    machine.expect(media_type, streamed=True)
    machine.feed(b"".join(chunks))
    machine.end()
    return machine.parser
