"""The machine's states, and the table that controls them.

A state changes only through `Status.take`. A pair that is missing from the table is a caller's
mistake, such as a second head, and raises. No pair leaves a terminal state.
"""

from enum import StrEnum

from ._types.enums import State


class Trigger(StrEnum):
    HEAD = "head"
    BODY = "body"
    FINISH_REASON = "finish reason"
    RELEASE = "release"
    COMPLETE = "complete"
    TOLERATE = "tolerate"
    REJECT = "reject"
    CANCEL = "cancel"


TRANSITIONS: dict[tuple[State, Trigger], State] = {
    (State.AWAITING_RESPONSE, Trigger.HEAD): State.STREAMING,
    (State.AWAITING_RESPONSE, Trigger.BODY): State.STREAMING,
    (State.AWAITING_RESPONSE, Trigger.REJECT): State.REJECTED,
    (State.AWAITING_RESPONSE, Trigger.CANCEL): State.CANCELLED,
    (State.STREAMING, Trigger.FINISH_REASON): State.FINISH_SEEN,
    (State.STREAMING, Trigger.RELEASE): State.RELEASED,
    (State.STREAMING, Trigger.COMPLETE): State.COMPLETED,
    (State.STREAMING, Trigger.TOLERATE): State.UNCONFIRMED,
    (State.STREAMING, Trigger.REJECT): State.REJECTED,
    (State.STREAMING, Trigger.CANCEL): State.CANCELLED,
    (State.FINISH_SEEN, Trigger.RELEASE): State.RELEASED,
    (State.FINISH_SEEN, Trigger.COMPLETE): State.COMPLETED,
    (State.FINISH_SEEN, Trigger.TOLERATE): State.UNCONFIRMED,
    (State.FINISH_SEEN, Trigger.REJECT): State.REJECTED,
    (State.FINISH_SEEN, Trigger.CANCEL): State.CANCELLED,
}


class Status:
    """Holds one machine's state, so that whichever layer sees a trigger can report it at once."""

    __slots__ = ("state",)

    def __init__(self) -> None:
        self.state = State.AWAITING_RESPONSE

    def after(self, trigger: Trigger) -> State:
        """The state that `trigger` would lead to."""
        if (state := TRANSITIONS.get((self.state, trigger))) is None:
            raise RuntimeError(f"invalid transition: {trigger} in state {self.state}")
        return state

    def take(self, trigger: Trigger) -> None:
        self.state = TRANSITIONS.get((self.state, trigger)) or self.after(trigger)
