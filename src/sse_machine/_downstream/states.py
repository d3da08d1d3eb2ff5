"""What the client has received, as one transition table.

`Downstream` writes nothing, retries nothing and rejects nothing except by a transition of this
table, and the state that a rejection leads to selects its form. A missing pair is not allowed.
"""

from enum import StrEnum, auto

from msgspec import Struct


class DownstreamState(StrEnum):
    NOTHING = auto()  # so the client can still be given any status
    HEADERS = auto()  # a 2xx head, and at most comments
    PLACEHOLDER = auto()  # events that belong to no attempt
    PADDING = auto()  # blank lines before a non-streaming response
    CONTENT = auto()  # part of an attempt, which cannot be taken back
    PASSTHROUGH = auto()  # the upstream's bytes unchanged: an error status, or `observe`
    # The rest are final.
    COMPLETED = auto()
    ERROR_STATUS = auto()
    ERROR_EVENT = auto()
    ABORTED = auto()  # a body without its proper end


class Action(StrEnum):
    SEND_HEADERS = auto()
    SEND_COMMENT = auto()
    SEND_PLACEHOLDER = auto()
    SEND_PADDING = auto()
    SEND_CONTENT = auto()
    PASS_THROUGH = auto()
    RETRY = auto()  # another attempt replaces this one
    CONTINUE = auto()  # another attempt extends it
    COMPLETE = auto()
    REJECT = auto()
    ABORT = auto()


TRANSITIONS: dict[DownstreamState, dict[Action, DownstreamState]] = {
    DownstreamState.NOTHING: {
        Action.SEND_HEADERS: DownstreamState.HEADERS,
        Action.PASS_THROUGH: DownstreamState.PASSTHROUGH,
        Action.RETRY: DownstreamState.NOTHING,
        Action.REJECT: DownstreamState.ERROR_STATUS,
    },
    DownstreamState.HEADERS: {
        Action.SEND_COMMENT: DownstreamState.HEADERS,
        Action.SEND_PLACEHOLDER: DownstreamState.PLACEHOLDER,
        Action.SEND_PADDING: DownstreamState.PADDING,
        Action.SEND_CONTENT: DownstreamState.CONTENT,
        Action.RETRY: DownstreamState.HEADERS,
        Action.REJECT: DownstreamState.ERROR_EVENT,
    },
    DownstreamState.PLACEHOLDER: {
        Action.SEND_COMMENT: DownstreamState.PLACEHOLDER,
        Action.SEND_PLACEHOLDER: DownstreamState.PLACEHOLDER,
        Action.SEND_CONTENT: DownstreamState.CONTENT,
        Action.RETRY: DownstreamState.PLACEHOLDER,
        Action.REJECT: DownstreamState.ERROR_EVENT,
    },
    DownstreamState.PADDING: {
        Action.SEND_PADDING: DownstreamState.PADDING,
        Action.SEND_CONTENT: DownstreamState.CONTENT,
        Action.RETRY: DownstreamState.PADDING,
        # Clients take any complete JSON after a 200 for a success.
        Action.REJECT: DownstreamState.ABORTED,
    },
    DownstreamState.CONTENT: {
        Action.SEND_COMMENT: DownstreamState.CONTENT,
        Action.SEND_CONTENT: DownstreamState.CONTENT,
        Action.CONTINUE: DownstreamState.CONTENT,
        Action.COMPLETE: DownstreamState.COMPLETED,
        Action.REJECT: DownstreamState.ERROR_EVENT,
        Action.ABORT: DownstreamState.ABORTED,
    },
    DownstreamState.PASSTHROUGH: {
        Action.COMPLETE: DownstreamState.COMPLETED,
        Action.ABORT: DownstreamState.ABORTED,
    },
}


class Delivered(Struct, frozen=True, kw_only=True):
    """What the choice of a retry needs to know of the client."""

    has_headers: bool  # so it can no longer retry an error status by itself
    is_replaceable: bool  # it has nothing of the failed attempt
    is_joinable: bool = False  # another attempt can extend what it has
    text: str = ""
    has_bound_thinking: bool = False
