"""Reads an LLM's stream, and releases tool calls only when it is proven complete.

This package does no I/O and reads no clock, environment or randomness; `io_bindings` drives it.
"""

lazy from ._downstream.relay import Relay
lazy from ._framing.sse_decoder import ServerSentEvent, SSEDecoder
lazy from ._http.head import ResponseHead
lazy from ._request import Request
lazy from ._response.machine import StreamMachine
lazy from ._types.enums import Cause, CompletionBasis, Failure, State, ToolKind
lazy from ._types.events import (
    ProviderError,
    TextDelta,
    ThinkingDelta,
    ToolCall,
    ToolProgress,
    Usage,
)
lazy from ._types.limits import Limits, Policy, Timeouts
lazy from ._types.rules import Rule
lazy from ._validator.arguments import check_arguments
lazy from ._validator.contract import RouteContract
lazy from ._validator.observation import BodyBoundary, Observation
lazy from ._validator.verdict import Event, Restarted, StreamRejected, Verdict
lazy from ._wire.http1 import Http1Connection
lazy from ._wire.http2 import Http2Connection

__version__ = "3.0.0"

__all__ = [
    "BodyBoundary",
    "Cause",
    "CompletionBasis",
    "Event",
    "Failure",
    "Http1Connection",
    "Http2Connection",
    "Limits",
    "Observation",
    "Policy",
    "ProviderError",
    "Relay",
    "Request",
    "ResponseHead",
    "Restarted",
    "RouteContract",
    "Rule",
    "SSEDecoder",
    "ServerSentEvent",
    "State",
    "StreamMachine",
    "StreamRejected",
    "TextDelta",
    "ThinkingDelta",
    "Timeouts",
    "ToolCall",
    "ToolKind",
    "ToolProgress",
    "Usage",
    "Verdict",
    "check_arguments",
]
