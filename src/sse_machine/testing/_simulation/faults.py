"""Scenarios in which each attempt has a random response, with any quirk and any fault."""

import codecs
import json
from dataclasses import dataclass, replace
from functools import cache
from typing import get_args, override

from ..._dialects import NAMES, find_dialect
from ..._dialects.parser import Parser
from ..._downstream.client_traits import ClientTraits
from ..._framing.framing import Framing
from ..._framing.sse import SSE
from ..._request import Request, unpack
from ..._types.options import CallOptions, HoldOption
from ..._validator.contract import RouteContract
from .._malformed import NON_RESPONSE_BODY, find_argument_event, generate_lost_frames
from .._request import ReceivedRequest
from .._scripts import find_script
from .._scripts.script import Reply, dump
from .._turn import Ending, Turn
from .._turn import Framing as HttpFraming
from .base import BASE_URL, MODEL, Scenario, build_request
from .quirks import EVENT_QUIRKS, SSE_QUIRKS
from .replies import (
    CONSTRAINT_FAULTS,
    CONSTRAINTS,
    EVENT_FAULTS,
    SECRET,
    corrupt_events,
    corrupt_reply,
    make_reply,
)
from .seeded import SeededRandom

_CONTRACT = RouteContract.for_route(MODEL, BASE_URL)

# Slow enough that pings reach the progress timeout in a few steps, but valid output does not.
_SLOW_PACE_SECONDS = 20
_ENDINGS: tuple[Ending, ...] = get_args(Ending)
_HTTP_FRAMINGS: tuple[HttpFraming, ...] = get_args(HttpFraming)
_TRUNCATIONS = ("no marker", "truncation at an event", "truncation at a byte")
_STREAM_FAULTS = (*["none"] * 6, *_TRUNCATIONS, *EVENT_FAULTS, "error status")
_NON_STREAMING_FAULTS = (
    *("none", "none", "none", "truncation at a byte"),
    *("token limit", "hidden token limit", "failure reason", "non-response body"),
    *("leaked markup", *CONSTRAINT_FAULTS),
)
# Simulated HTTP costs three times what the bare machine does, and most rules do not depend on it.
_DRIVERS = ("client", "proxy", "guard", "guard", "relay", *["machine"] * 3)
_HOLDS: tuple[HoldOption, ...] = ("tools", "tools", "thinking", "all")
_SSE_QUIRK_NAMES = tuple(SSE_QUIRKS)


@dataclass(frozen=True, slots=True)
class Attempt:
    request_content: bytes  # the request's body
    reply: Reply  # what the model meant
    fault: str
    turn: Turn
    quirks: tuple[str, ...]
    is_intact: bool  # it is the valid response, as far as it goes
    has_all_output: (
        bool  # the model's every delta was sent, and only the terminal event may be missing
    )
    has_terminal_event: bool
    is_well_formed: bool

    def __str__(self) -> str:
        turn = self.turn
        return ", ".join(
            [turn.framing, *["gzip"] * turn.gzip, *self.quirks, self.fault, turn.ending]
        )


class FaultScenario(Scenario):
    def __init__(self, random: SeededRandom) -> None:
        super().__init__(random)
        self.dialect = find_dialect(random.pick((NAMES[0], *NAMES)))
        self._script = find_script(self.dialect.name)
        platform = random.pick((None, *self.dialect.requests.platforms))
        self._has_constraints = random.one_in(4)
        self.request, self.framing = _build_request(
            self.dialect.name, platform, not random.one_in(6), self._has_constraints
        )
        self.driver = random.pick(_DRIVERS)
        self.contracts = (_CONTRACT,) * random.one_in(2)
        # The other drivers are handed a body, as an HTTP/2 client would hand it over.
        self.uses_http2 = self.driver not in ("client", "proxy") or random.one_in(2)
        self.proxy_traits = ClientTraits(accepts_placeholders=self.request.streamed)
        self.options = CallOptions(
            hold=random.pick(_HOLDS),
            retries=0 if self.driver in ("machine", "relay") else random.pick((0, 0, 1, 2)),
            correct=random.one_in(3),
        )
        self.attempts: list[Attempt] = []

    def __str__(self) -> str:
        mode = "streamed" if self.request.streamed else "non-streaming"
        words = [
            self.dialect.name,
            mode,
            self.driver,
            f"hold {self.options.hold}",
            f"{self.options.retries} retries",
        ]
        words += ["HTTP/2" if self.uses_http2 else "HTTP/1.1", *["contract"] * len(self.contracts)]
        words += ["correct"] * self.options.correct
        return f"{', '.join(words)}: {'; then '.join(map(str, self.attempts))}"

    @override
    def respond(self, request: ReceivedRequest) -> Turn:
        random = self._random
        reply = make_reply(random, len(self.attempts) + 1)
        if self._has_constraints:
            reply = replace(reply, calls=reply.calls[:1])
        fault, sent_reply = self._choose_fault(reply)
        if self.request.streamed:
            writes, quirks, trailer_count = self._write_stream(fault, sent_reply)
        else:
            document = dump(self._script.document(sent_reply))
            writes, quirks, trailer_count = (
                [NON_RESPONSE_BODY if fault == "non-response body" else document],
                (),
                0,
            )
        required_count = len(writes) - trailer_count
        # To a parser, the line ends after the last event that it needs carry nothing.
        output_size = len(b"".join(writes[: required_count - 1]).rstrip())
        required_size = len(b"".join(writes[:required_count]).rstrip())
        if fault == "no marker":
            del writes[required_count - 1 :]
        elif fault == "truncation at an event":
            del writes[random.below(len(writes)) :]
        size = sum(map(len, writes))
        cut_at_byte = random.below(size) if fault == "truncation at a byte" else None
        size = size if cut_at_byte is None else cut_at_byte
        turn = self._deliver(writes, cut_at_byte, fault)
        is_intact = fault == "none" or fault in _TRUNCATIONS
        # Where completion depends on EOF, a valid response needs a clean close too.
        needs_end = not self.request.streamed or self.dialect.parser.end is not Parser.end
        attempt = Attempt(
            request_content=request.content,
            reply=reply,
            fault=fault,
            turn=turn,
            quirks=quirks,
            is_intact=is_intact,
            has_all_output=is_intact and size >= output_size,
            has_terminal_event=is_intact and size >= required_size,
            is_well_formed=fault == "none" and (turn.ending == "clean" or not needs_end),
        )
        self.attempts.append(attempt)
        return turn

    def _choose_fault(self, reply: Reply) -> tuple[str, Reply]:
        fault = self._random.pick(
            _STREAM_FAULTS if self.request.streamed else _NON_STREAMING_FAULTS
        )
        if fault == "hidden token limit" and not unpack(self.request)[0].token_caps:
            return "none", reply
        if fault in CONSTRAINT_FAULTS and not self._has_constraints:
            return "none", reply
        if fault == "lost frame" and self.framing.media_type != SSE.media_type:
            return "none", reply
        if fault not in EVENT_FAULTS:
            return fault, reply
        sent_reply = corrupt_reply(fault, reply, self._script, self._random)
        return (fault, sent_reply) if sent_reply else ("none", reply)

    def _write_stream(
        self, fault: str, sent_reply: Reply
    ) -> tuple[list[bytes], tuple[str, ...], int]:
        random, script = self._random, self._script
        if fault == "of the dialect":
            make = random.pick(script.faults)
            events, name, trailer_count = make(sent_reply), make.__name__, 0
        elif fault == "malformed stream":
            (name, events), trailer_count = (
                random.pick(list(script.malformed_streams(sent_reply))),
                0,
            )
        elif fault == "lost frame":
            written = script.stream(sent_reply)
            writes = [self.framing.encode([script.to_frame(event)]) for event in written.events()]
            index = find_argument_event(sent_reply, script, written)
            name, writes[index] = random.pick(list(generate_lost_frames(writes[index])))
            return writes, (name,), len(written.trailer)
        else:
            excused = () if fault == "no marker" else script.marker_quirks
            quirk = random.pick((*EVENT_QUIRKS, *script.quirks, *excused))
            written = script.stream(sent_reply)
            events = quirk(corrupt_events(fault, written, script, random))
            name, trailer_count = quirk.__name__, len(written.trailer)
        encode = self.framing.encode
        writes = [encode([script.to_frame(event)]) for event in events]
        if fault == "malformed stream":  # an error after the terminal event is awaited only briefly
            writes[-2:] = [b"".join(writes[-2:])]
        if self.framing.media_type != SSE.media_type:
            return writes, (name.strip("_"),), trailer_count
        sse_quirk = random.pick(_SSE_QUIRK_NAMES)
        writes = list(map(SSE_QUIRKS[sse_quirk], writes))
        writes[0] = codecs.BOM_UTF8 * random.one_in(8) + writes[0]
        return writes, (name.strip("_"), sse_quirk), trailer_count

    def _deliver(self, writes: list[bytes], cut_at_byte: int | None, fault: str) -> Turn:
        random = self._random
        ending = "clean" if random.one_in(2) else random.pick(_ENDINGS)
        success = 202 if random.one_in(16) else 200
        media_type = self.framing.media_type if self.request.streamed else "application/json"
        return Turn(
            writes,
            cut_at_byte=cut_at_byte,
            ending=ending,
            status=random.pick((401, 429, 500)) if fault == "error status" else success,
            headers={"x-request-id": SECRET, "content-type": media_type},
            framing=random.pick(_HTTP_FRAMINGS),
            gzip=random.one_in(4),
            graceful_goaway=random.one_in(8),
            delay=random.pick((0, 0, 200)),
            pace=_SLOW_PACE_SECONDS if ending == "pings" else random.pick((0, 0, 1)),
        )


@cache
def _build_request(
    name: str, platform: str | None, streamed: bool, has_constraints: bool
) -> tuple[Request, Framing]:
    request = build_request(
        name, platform, streamed, json.dumps(CONSTRAINTS if has_constraints else {})
    )
    dialect = find_dialect(name)
    return request, dialect.get_framing(dialect.requests.route(MODEL, platform, True).stream_type)
