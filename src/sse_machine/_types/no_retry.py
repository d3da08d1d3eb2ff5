"""Why a rejected attempt was not retried. Each value is fixed text for the rejection's message.

Coding agents decide whether to retry by words in a message, such as "exhausted", "timeout" and
"unavailable", so these avoid them.
"""

from enum import Enum

_CONTINUATION = "the text was not continued, because"


class NoRetry(Enum):
    EXHAUSTED = "every attempt failed: raise retries (--retries) to allow more"
    PERMANENT = "it was not retried, because the same request would fail again"
    NEEDS_CORRECT = "set retries and correct=True (--retries, --correct) to have the model fix this"
    CONTENT_FORWARDED = (
        "it was not retried, because output had been forwarded: set continue_text=True "
        '(--continue-text) or hold="all" (--hold all)'
    )
    LEFT_TO_CLIENT = "it was not retried, because the client retries such failures itself"
    ACCEPTED = "it was not retried, because its status says that the request took effect"
    RETRIEVED = "it was not retried, because a stored response does not change"
    BACKGROUND = "it was not retried, because that would start a second background job"
    SIDE_EFFECTS = "it was not retried, because a hosted tool ran and may have had side effects"
    CAPTURE_DISCARDED = "it was not resumed, because its capture exceeded a memory limit"
    WEBSOCKET = "retries and correct apply only over HTTP, and not on a WebSocket"
    DELAY_TOO_LONG = "it was not retried, because the delay is over 60 s or passes Timeouts.total"
    UNCHANGEABLE = "it was not retried, because the request is signed or cannot take a message"
    NEEDS_THINKING = (
        "it was not retried, because the thinking block that this turn requires would be bound to "
        "a changed request"
    )
    QUESTION = f"{_CONTINUATION} it ends with a question, which only the user may answer"
    JSON_OUTPUT = f"{_CONTINUATION} the request asks for JSON"
    SEVERAL_CHOICES = f"{_CONTINUATION} the request asks for several choices"
    PREFILL = f"{_CONTINUATION} the request ends in a prefill"
    STORED = f"{_CONTINUATION} the provider stores the response"
    OTHER_OUTPUT = f"{_CONTINUATION} a hosted tool ran, or the response has more than text"
