"""The limits, policy and timeouts that a caller can set."""

from dataclasses import dataclass, fields

# JSON decoders recurse on the C stack, where an overflow kills the process.
MAX_DEPTH = 500


@dataclass(frozen=True, slots=True, kw_only=True)
class Limits:
    """Bounds on one response. Exceeding one ends the call as `limit_exceeded`."""

    event_bytes: int = 64 * 1024 * 1024  # a generated 4K image is one event of up to 45 MB
    content_bytes: int = 64 * 1024 * 1024
    body_bytes: int = 1024 * 1024 * 1024
    tool_calls: int = 1024
    depth: int = 200
    header_bytes: int = 100 * 1024
    # Of one WebSocket: its lanes in use, its open responses, and all that they buffer.
    socket_lanes: int = 256
    socket_responses: int = 1024
    socket_bytes: int = 256 * 1024 * 1024

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if type(value) is not int or value < 1:
                raise ValueError(f"Limits.{field.name} must be a positive integer, got {value!r}")
        if self.depth > MAX_DEPTH:
            raise ValueError(f"Limits.depth must be at most {MAX_DEPTH}, got {self.depth}")


@dataclass(frozen=True, slots=True, kw_only=True)
class Policy:
    """Requirements in addition to the validator's defaults. A flag that is true can only reject
    more responses.

    By default a stream's terminal event needs a finish reason or a count of output tokens beside
    it. `require_finish_reason=True` requires the reason, and `False` accepts the terminal event
    alone. `require_parsed_calls=False` accepts tool call markup in the text, for a client that
    parses it.
    """

    require_finish_reason: bool | None = None
    require_end_marker: bool = False
    require_valid_arguments: bool = False
    require_complete_text: bool = False
    require_answer: bool = False
    require_parsed_calls: bool = True

    @classmethod
    def strict(cls) -> Policy:
        """Every flag but `require_answer`, since a valid response can be empty."""
        return cls(
            require_finish_reason=True,
            require_end_marker=True,
            require_valid_arguments=True,
            require_complete_text=True,
        )


@dataclass(frozen=True, slots=True, kw_only=True)
class Timeouts:
    """Seconds, or `None` for no bound. Bytes reset `idle`; only model output resets `progress`."""

    connect: float | None = 10
    idle: float | None = 300
    progress: float | None = 600
    total: float | None = None
    first_output: float | None = None

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if value is not None and not (type(value) in (int, float) and value > 0):
                raise ValueError(
                    f"Timeouts.{field.name} must be a positive number or None, got {value!r}"
                )


DEFAULT_LIMITS = Limits()
DEFAULT_POLICY = Policy()
DEFAULT_TIMEOUTS = Timeouts()
