"""The malformed forms that an audit plays: a malformed body, and how its response ends."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

from .._response.machine import StreamMachine
from .._types.enums import Failure
from ._answer import Answer, BodyEnding, reply_of
from ._malformed import (
    get_byte_truncation_points,
    get_event_truncation_points,
    list_malformed_bodies,
)
from ._scripts.script import Reply
from ._turn import Turn
from ._writing import BodyWriter

_CONNECTION_FAILURES: dict[str, BodyEnding] = {"dropped": "dirty", "reset": "reset"}


@dataclass(frozen=True)
class Form:
    name: str
    streamed: bool
    make_body: Callable[[], bytes]
    ending: BodyEnding = "clean"

    def make_turn(self) -> Turn:
        return Turn(self.make_body(), whole=not self.streamed, ending=self.ending)


def list_call_forms(
    answer: Answer, dialect: str, platform: str | None, streamed: bool
) -> list[Form]:
    """Each of `answer.damaged()`, and each truncation with a dropped and a reset connection."""
    return list(
        _generate_forms(reply_of(answer), BodyWriter(dialect, platform), streamed, is_sampled=False)
    )


def list_closing_forms(
    answer: Answer, dialect: str, platform: str | None, streamed: bool
) -> list[Form]:
    """The forms of a text that the default policy rejects. Text that lacks only its terminal event
    is valid, and an agent may accept it. Each form costs a run of the agent and its tools,
    and where a text is truncated matters little, so there are few truncations."""
    writer = BodyWriter(dialect, platform)

    def is_rejected(form: Form) -> bool:
        machine = StreamMachine(dialect=dialect)
        machine.expect(writer.stream_type if streamed else "", streamed)
        machine.feed(form.make_body())
        if form.ending == "clean":
            machine.end()
        else:
            machine.fail(Failure.READ_ERROR)
        assert machine.verdict
        return not machine.verdict.ok

    return [
        replace(form, name=f"closing text: {form.name.removesuffix(' before any call')}")
        for form in _generate_forms(reply_of(answer), writer, streamed, is_sampled=True)
        if is_rejected(form)
    ]


def _generate_forms(
    reply: Reply, writer: BodyWriter, streamed: bool, is_sampled: bool
) -> Iterator[Form]:
    for name, make_body in list_malformed_bodies(reply, writer, streamed, is_sampled=is_sampled):
        yield Form(name, streamed, make_body)
    truncations: dict[str, Callable[[], bytes]]
    if streamed:
        written = writer.script.stream(reply)
        events = writer.events(written)
        truncations = {
            f"event {n}": partial(_join_first_events, events, n)
            for n in get_event_truncation_points(written, is_sampled)
        }
    else:
        document = writer.document(reply)
        truncations = {
            f"byte {n}": partial(bytes, document[:n])
            for n in get_byte_truncation_points(len(document), is_sampled)
        }
    for failure_name, ending in _CONNECTION_FAILURES.items():
        for location, make_body in truncations.items():
            yield Form(f"connection {failure_name} after {location}", streamed, make_body, ending)


def _join_first_events(events: list[bytes], count: int) -> bytes:
    return b"".join(events[:count])
