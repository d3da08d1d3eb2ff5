"""The options of a call, which the clients, the guard, the proxy and its config file all build.

An invalid value raises here, before any request is sent.
"""

from dataclasses import dataclass, replace
from typing import Literal, Self, get_args

from .limits import DEFAULT_LIMITS, DEFAULT_POLICY, DEFAULT_TIMEOUTS, Limits, Policy, Timeouts

# What is buffered until the verdict. With "thinking", nothing is forwarded before the first
# non-blank text, so that until then a retry can replace the attempt.
HoldOption = Literal["tools", "thinking", "all"]
# What happens to a model request that cannot be validated.
Unjudged = Literal["auto", "warn", "pass", "refuse"]


@dataclass(frozen=True, kw_only=True)
class CallOptions:
    policy: Policy = DEFAULT_POLICY
    limits: Limits = DEFAULT_LIMITS
    timeouts: Timeouts = DEFAULT_TIMEOUTS
    retries: int = 0
    correct: bool = False
    continue_text: bool = False
    hold: HoldOption = "tools"
    observe: bool = False  # validate and record each response, but forward it unchanged
    unjudged: Unjudged = "auto"

    def __post_init__(self) -> None:
        for name, expected_type in _TYPES.items():
            if not isinstance(value := getattr(self, name), expected_type):
                expected, actual = expected_type.__name__, type(value).__name__
                raise TypeError(f"{name} must be a {expected}, got {actual}")
        for name, choices in _CHOICES.items():
            if (value := getattr(self, name)) not in choices:
                raise ValueError(f"{name} must be one of: {', '.join(choices)}; got {value!r}")
        if type(self.retries) is not int or self.retries < 0:
            raise ValueError(f"retries must be a non-negative int, got {self.retries!r}")

    def apply_observe(self) -> Self:
        """Return the effective options: `observe` disables retries, and keeps only the timeouts
        that detect a dead peer."""
        if not self.observe:
            return self
        timeouts = Timeouts(connect=self.timeouts.connect, idle=self.timeouts.idle, progress=None)
        return replace(self, retries=0, hold="tools", timeouts=timeouts)


_TYPES = {
    "policy": Policy,
    "limits": Limits,
    "timeouts": Timeouts,
    "correct": bool,
    "continue_text": bool,
    "observe": bool,
}
_CHOICES = {"hold": get_args(HoldOption), "unjudged": get_args(Unjudged)}
