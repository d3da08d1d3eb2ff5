"""Every way in which a reply can arrive malformed. No tool may run from any of them.

An invented finish reason between two complete calls is omitted, because no parser can detect it.
Each body is made only when it is asked for: all of them together grow with the square of the reply.
"""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from .._framing.sse import SSE
from ._scripts.script import Reply, Script, Written
from ._writing import BodyWriter

NamedBody = tuple[str, Callable[[], bytes]]

NON_RESPONSE_BODY = b'{"detail": "upstream timed out"}'


def list_malformed_bodies(
    reply: Reply, writer: BodyWriter, streamed: bool, *, is_sampled: bool = False
) -> list[NamedBody]:
    """Each form's name, and a function that makes its body."""
    return list(
        _generate_stream_forms(reply, writer, is_sampled)
        if streamed
        else _generate_document_forms(reply, writer, is_sampled)
    )


def get_event_truncation_points(written: Written, is_sampled: bool) -> Sequence[int]:
    """The event counts at which to truncate. With `is_sampled`, only 0 and the last delta's."""
    # A truncation in the trailer comes after the terminal event, and so is not a fault.
    return (
        (0, len(written.opening))
        if is_sampled
        else range(len(written.opening) + len(written.closing))
    )


def get_byte_truncation_points(size: int, is_sampled: bool) -> Sequence[int]:
    return (0, size // 2) if is_sampled else (0, size // 4, size // 2, size * 3 // 4, size - 1)


def _generate_stream_forms(
    reply: Reply, writer: BodyWriter, is_sampled: bool
) -> Iterator[NamedBody]:
    written = writer.script.stream(reply)
    events, error = writer.events(written), writer.error_event()

    def truncate(count: int, tail: bytes) -> bytes:
        return b"".join(events[:count]) + tail

    def joined(stopped: Reply, has_marker_only: bool = False) -> bytes:
        opening, closing, trailer = writer.script.stream(stopped)
        ending = (closing[-1:], ()) if has_marker_only else (closing, trailer)
        return b"".join(writer.events(Written(opening, *ending)))

    for count in get_event_truncation_points(written, is_sampled):
        event = events[count]
        yield f"cut after event {count}", partial(truncate, count, b"")
        yield f"cut inside event {count + 1}", partial(truncate, count, event[: len(event) // 2])
        yield f"error after event {count}", partial(truncate, count, error)
    for location, stopped, is_partial in generate_stops_within_calls(reply):
        yield f"token limit at {location}", partial(joined, replace(stopped, hit_token_limit=True))
        if is_partial and writer.script.splits_arguments:
            yield f"invented finish at {location}", partial(joined, stopped)
            yield f"invented marker at {location}", partial(joined, stopped, True)
    for location, stopped in generate_stops_between_calls(reply):
        yield f"marker alone {location}", partial(joined, remove_finish_reason(stopped))
    for name, ended in (
        *generate_failed_replies(reply, writer.script),
        *generate_markup_leaks(reply, writer.script.lost_calls_reason),
    ):
        yield name, partial(joined, ended)
    if not reply.calls:
        return
    for name, malformed in writer.script.malformed_streams(reply):
        yield name, partial(b"".join, [*map(writer.event, malformed)])
    if writer.framing.media_type == SSE.media_type:
        index = find_argument_event(reply, writer.script, written)
        rest = b"".join(events[index + 1 :])
        for name, remains in generate_lost_frames(events[index]):
            yield name, partial(truncate, index, remains + rest)


def _generate_document_forms(
    reply: Reply, writer: BodyWriter, is_sampled: bool
) -> Iterator[NamedBody]:
    document = writer.document(reply)
    for end in get_byte_truncation_points(len(document), is_sampled):
        yield f"cut after byte {end}", partial(bytes, document[:end])
    yield "error in place of the answer", writer.error_document
    for location, stopped, _ in generate_stops_within_calls(reply):
        limited = replace(stopped, hit_token_limit=True)
        yield f"token limit at {location}", partial(writer.document, limited)
    for name, ended in (
        *generate_failed_replies(reply, writer.script),
        *generate_markup_leaks(reply, writer.script.lost_calls_reason),
    ):
        yield name, partial(writer.document, ended)
    yield "no answer in the body", lambda: NON_RESPONSE_BODY


def generate_failed_replies(reply: Reply, script: Script) -> Iterator[tuple[str, Reply]]:
    """Responses that are delivered in full, but whose finish reason reports a failure."""
    for location, stopped in generate_stops_between_calls(reply):
        yield f"failure reason {location}", replace(stopped, finish_reason=script.failure_reason)
    if reply.calls:
        yield (
            "announced calls lost",
            replace(reply, calls=(), finish_reason=script.lost_calls_reason),
        )
        spent = replace(reply, thinking=reply.thinking or ("Hm.",), text=(), calls=())
        yield "token limit in thinking", replace(spent, hit_token_limit=True)


def generate_markup_leaks(
    reply: Reply, finish_reason: str | None = None
) -> Iterator[tuple[str, Reply]]:
    """Replies whose last call a server's tool call parser has converted wrongly or not at all.

    `finish_reason` ends the reply that has no call. Under a natural one, that reply is malformed
    only if the request declares the tool.
    """
    if not reply.calls:
        return
    *other_calls, call = reply.calls
    key = next(iter(call.arguments), "value")
    markup = f"\n\n<tool_call>\n<function={call.name}>\n<parameter={key}>1</parameter>\n</function>"
    text = (
        (markup,)
        if any("`" in delta or "~" in delta for delta in reply.text)
        else (*reply.text, markup)
    )
    yield "call left as markup", replace(reply, text=text, calls=(), finish_reason=finish_reason)
    empty_call = replace(call, pieces=("{}",))
    yield "arguments left as markup", replace(reply, text=text, calls=(*other_calls, empty_call))
    value = f"{call.arguments.get(key, '')}</\uff5cDSML\uff5cparameter>"
    leaked_call = replace(call, pieces=(json.dumps(call.arguments | {key: value}),))
    yield "delimiter in an argument", replace(reply, calls=(*other_calls, leaked_call))


def find_argument_event(reply: Reply, script: Script, written: Written) -> int:
    """The index of an event in the middle of the last call's arguments."""
    later_delta_count = len(reply.calls[-1].pieces) // 2 if script.splits_arguments else 0
    return len(written.opening) - 1 - later_delta_count


def generate_lost_frames(event: bytes) -> Iterator[tuple[str, bytes]]:
    """Each way in which a server-sent event can be lost and leave a trace, and that trace."""
    name_line, field, data = event.partition(b"data:")
    if name_line:
        yield "frame lost after its event line", name_line + b"\n"
    yield "frame lost up to its last bytes", name_line + data[data.rindex(b"{") + 1 :]
    yield "frame lost in a comment", name_line + b": keep-alive" + field + data


def remove_finish_reason(reply: Reply) -> Reply:
    """What a gateway makes of a truncation: its own marker, with neither a reason nor a count."""
    return replace(reply, finish_reason="", output_tokens=0)


def generate_stops_between_calls(reply: Reply) -> Iterator[tuple[str, Reply]]:
    """Each point at which no call is half sent, and what was said by then."""
    for count in range(len(reply.calls) + 1):
        location = f"after call {count}" if count else "before any call"
        yield location, replace(reply, calls=reply.calls[:count])


def generate_stops_within_calls(reply: Reply) -> Iterator[tuple[str, Reply, bool]]:
    """Each point inside a call, what was said by then, and whether arguments are half sent."""
    for index, call in enumerate(reply.calls):
        for count in range(len(call.pieces) + 1):
            calls = (*reply.calls[:index], replace(call, pieces=call.pieces[:count]))
            location = f"piece {count} of call {index + 1}"
            yield location, replace(reply, calls=calls), 0 < count < len(call.pieces)
