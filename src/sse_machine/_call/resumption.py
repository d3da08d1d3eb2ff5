"""Resumes a background stream by its cursor, since sending the request again starts another job."""

from contextlib import suppress
from itertools import takewhile
from urllib.parse import parse_qsl, quote, urlencode

from .._dialects.encoder import parse
from .._downstream.attempt import Resumption
from .._framing.framing import NamedEvent
from .._http.body import Body
from .._http.head import is_success, media_type
from .._stored.capture import read_capture
from .._types.enums import Halt
from .._validator.snapshot import ResponseSnapshot


def build_resumption(
    snapshot: ResponseSnapshot, capture: bytes, query: str, previous: Resumption | None
) -> Resumption | None:
    """`capture` is that of the interrupted attempt, and `query` that of the caller's request.
    Returns `None` if the job's id or the stream's position is not known."""
    spec, head, job_id = snapshot.spec, snapshot.head, snapshot.parsed.response_id
    assert spec
    if not (head and is_success(head)):
        return previous
    if not (capture and (job_id or spec.is_fetched)):
        return None
    framing = snapshot.dialect.get_framing(media_type(head))
    event_key, parameter = snapshot.dialect.requests.cursor_keys
    events, cursor = _read_events(snapshot, capture), None
    # What follows the last cursor will be sent again.
    while events and type(cursor := parse(events[-1][1]).get(event_key)) not in (int, str):
        events.pop()
    if not events:
        return previous
    kept = [
        pair
        for pair in parse_qsl(query, keep_blank_values=True)
        if pair[0] not in ("stream", parameter)
    ]
    return Resumption(
        "" if spec.is_fetched else f"/{quote(job_id or '', safe='')}",
        urlencode([*kept, ("stream", "true"), (parameter, cursor)], errors="replace"),
        (previous.events if previous else b"") + framing.encode(events),
    )


def _read_events(snapshot: ResponseSnapshot, capture: bytes) -> list[NamedEvent]:
    head, limits = snapshot.head, snapshot.parsed.limits
    assert head
    body = Body(head, limits.body_bytes)
    framer = snapshot.dialect.get_framing(media_type(head)).framer(limits.event_bytes)
    frames = []
    with suppress(Halt):  # at a corrupt gzip block, where the attempt stopped too
        for entry in read_capture(capture).entries:
            for chunk in body.decode(entry.read or b""):
                frames += framer.feed(chunk)
    named = ((b"", frame) if isinstance(frame, bytes) else frame for frame in frames)
    events = (
        (name, data) for name, data in named if type(name) is bytes and data.lstrip()[:1] == b"{"
    )
    return [*takewhile(_is_well_formed, events)]


def _is_well_formed(event: NamedEvent) -> bool:
    """A gateway may close the frame in which its upstream broke off."""
    try:
        parse(event[1])
    except ValueError, RecursionError:
        return False
    return True
