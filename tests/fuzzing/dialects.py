"""Fuzzes a dialect's parser and encoder, in each framing and as a non-streaming response.

An input's first byte selects the form, and the rest of its first line seeds the options. The other
lines are `NAME DATA` for each event, and are framed afterwards, so that mutations reach the parser.
In a raw form they are the body itself.
"""

from dataclasses import dataclass, replace
from functools import cache
from random import Random
from zlib import crc32

from sse_machine import Failure, Limits, Policy, Relay, ResponseHead, StreamMachine
from sse_machine._dialects import find_dialect
from sse_machine._dialects.tool_format import Function
from sse_machine._framing.framing import Framing
from sse_machine._types.options import CallOptions
from sse_machine.testing import Answer
from sse_machine.testing._answer import reply_of
from sse_machine.testing._scripts import find_script
from sse_machine.testing._scripts.script import dump
from sse_machine.testing._simulation.replies import CONSTRAINTS
from tests.fuzzing.invariants import check_verdict, split_reads
from tests.support import BASE_URL, CONTRACT, PATH_SCHEMA, normalize_events, run_response

SMALL_LIMITS = Limits(
    event_bytes=3000, content_bytes=3000, tool_calls=3, depth=12, header_bytes=400
)
_ARGUMENTS = {"path": "/é", "flags": [1, {"a": None}]}
_ANSWERS = (
    Answer("Hi", thinking="Hm", tool_calls=[("remove", {"path": "/a"})]),
    Answer(tool_calls=[("remove", _ARGUMENTS), ("now", {})], piece_size=30),
    Answer("Hello there"),
    Answer("Hi", tool_calls=[("remove", {"path": "/a"})], hit_token_limit=True),
)
_POLICIES = (Policy(), Policy(), Policy.strict(), Policy(require_finish_reason=False))
_ENDINGS = (*[lambda reader: reader.end()] * 3, lambda reader: reader.fail(Failure.READ_ERROR))
_AWS_PRELUDE_BYTES, _CHECKSUM_BYTES = 12, 4


@dataclass(frozen=True)
class Form:
    dialect: str
    framing: Framing | None = None  # `None` for a non-streaming response
    is_raw: bool = True

    def build_body(self, content):
        if not self.is_raw:
            lines = filter(None, content.split(b"\n"))
            return self.framing.encode([line.partition(b" ")[::2] for line in lines])
        is_aws = self.framing and "amazon" in self.framing.media_type
        return _repair_checksums(content) if is_aws else content


def list_forms(dialect):
    framings = find_dialect(dialect).framings
    streams = [Form(dialect, each, is_raw) for each in framings for is_raw in (False, True)]
    return [*streams, Form(dialect)]


def _repair_checksums(body):
    """Otherwise no mutation of an AWS frame would reach the parser of its headers."""
    frames, offset = [], 0
    while _AWS_PRELUDE_BYTES < (size := int.from_bytes(body[offset:][:4])) <= len(body) - offset:
        lengths, rest = (
            body[offset:][:8],
            body[offset:][_AWS_PRELUDE_BYTES : size - _CHECKSUM_BYTES],
        )
        frame = lengths + crc32(lengths).to_bytes(_CHECKSUM_BYTES) + rest
        frames.append(frame + crc32(frame).to_bytes(_CHECKSUM_BYTES))
        offset += size
    return b"".join(frames) + body[offset:]


@cache
def _build_spec(name, is_streamed, has_constraints):
    dialect = find_dialect(name)
    functions = [Function("remove", "", PATH_SCHEMA), Function("now", "", {"type": "object"})]
    body = {"model": "m", **dialect.tools.build_request_fields(dialect.tools.declare(functions))}
    body |= CONSTRAINTS if has_constraints else {}
    spec = dialect.requests.describe(name, BASE_URL, body, "m", is_streamed)
    return replace(spec, may_be_non_model=False)


def fuzz_dialect(forms, data):
    first_line, _, content = data.partition(b"\n")
    form, choose = forms[sum(first_line[:1]) % len(forms)], Random(first_line).choice
    body, ending = form.build_body(content), choose(_ENDINGS)
    spec = _build_spec(form.dialect, bool(form.framing), choose((False, False, False, True)))
    media_type = form.framing.media_type if form.framing else "application/json"
    head = ResponseHead(choose((*[200] * 15, 429)), "2", {"content-type": media_type})
    contracts, hold = choose(((), (CONTRACT,))), choose(("tools", "tools", "thinking", "all"))
    options = {"policy": choose(_POLICIES), "limits": choose((Limits(), Limits(), SMALL_LIMITS))}

    reads = split_reads(body, min_size=choose((3, 100, 100, 300)))  # small reads are slow
    events, split_events = (
        run_response(each, spec, head=head, ending=ending, contracts=contracts, **options)
        for each in ([body], reads)
    )
    check_verdict(events)
    assert normalize_events(split_events) == normalize_events(events)

    relay = Relay(spec, contracts, CallOptions(hold=hold, **options))
    output = [relay.begin(head)]
    output += [relay.feed(read, now=7.0 * index) for index, read in enumerate(reads)]
    output.append(ending(relay))
    check_verdict([relay.verdict])
    machine = relay._downstream.machine
    is_streamed = machine.document is None  # whatever was requested
    # A relay forwards an error status unchanged, and validates each choice of a document alone.
    if head.status == 200 and (is_streamed or not machine.parsed.multiple_choices):
        spec = replace(spec, streamed=is_streamed)
        client = StreamMachine(spec, contracts=contracts, policy=options["policy"])
        client.begin(head)
        client.feed(b"".join(output))
        client.end()
        _check_relayed(events[-1], relay, client.verdict)


def _check_relayed(expected, relay, received):
    """`received` is the verdict of a second machine, which stands in for the relay's client."""
    if relay.verdict.ok:
        assert received.ok, (received.observation.rule, expected.observation.rule)
        assert _list_calls(received) == _list_calls(relay.verdict)
        assert received.text == relay.verdict.text
    else:
        assert not received.tool_calls, relay.verdict.observation.rule
    if relay.error_response():
        assert not received.observation.tool_call_count, relay.verdict.observation.rule
    if expected.ok and relay.verdict.failure is not Failure.LIMIT_EXCEEDED:  # of its own buffer
        assert relay.verdict.ok, relay.verdict.observation.rule
        assert _list_calls(relay.verdict) == _list_calls(expected)


def _list_calls(verdict):
    return [(call.name, call.arguments) for call in verdict.tool_calls]


def list_scripted_streams(dialect):
    """Valid streams, each quirk and fault of the dialect, and an error event."""
    script, replies = find_script(dialect), [*map(reply_of, _ANSWERS)]
    streams = [script.stream(reply).events() for reply in replies]
    for quirk in (*script.quirks, *script.marker_quirks):
        streams += [quirk(script.stream(reply).events()) for reply in replies[:2]]
    streams += [fault(replies[0]) for fault in script.faults]
    streams.append([*streams[0][:2], script.error_event])
    return [[*map(script.to_frame, events)] for events in streams]


def build_dialect_seeds(forms):
    seeds = []
    for index, form in enumerate(forms):
        script, streams = find_script(form.dialect), list_scripted_streams(form.dialect)
        if not form.framing:
            documents = [script.document(reply_of(answer)) for answer in _ANSWERS]
            contents = [*map(dump, [*documents, script.error_document()])]
        elif form.is_raw:
            contents = [form.framing.encode(events) for events in (*streams[:2], streams[-1])]
        else:
            contents = [b"\n".join(map(b" ".join, events)) for events in streams]
        first_byte = index + 14 * len(forms)  # never a line ending
        seeds += [b"%c%d\n%b" % (first_byte, len(seeds) + n, c) for n, c in enumerate(contents)]
    return seeds
