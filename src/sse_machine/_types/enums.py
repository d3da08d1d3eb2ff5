"""The enums of verdicts and observations. Each may gain members.

An observation consists only of these, counts and flags, so it cannot hold content.
"""

from enum import StrEnum


class State(StrEnum):
    """The state of a call. All but the first three are terminal."""

    AWAITING_RESPONSE = "awaiting_response"
    STREAMING = "streaming"
    FINISH_SEEN = "finish_seen"
    RELEASED = "released"
    COMPLETED = "completed"
    UNCONFIRMED = "unconfirmed"
    REJECTED = "rejected"
    CANCELLED = "cancelled"


class Failure(StrEnum):
    """Why a verdict is not ok."""

    CONNECT_ERROR = "connect_error"
    READ_ERROR = "read_error"
    TIMEOUT = "timeout"
    CANCELLED = "cancelled"
    LIMIT_EXCEEDED = "limit_exceeded"
    HTTP_STATUS = "http_status"
    PROVIDER_ERROR = "provider_error"
    INVALID_FRAME = "invalid_frame"
    NOT_EVENT_STREAM = "not_event_stream"
    MISSING_END_MARKER = "missing_end_marker"
    SPLICED_RESPONSE = "spliced_response"
    MULTIPLE_CHOICES = "multiple_choices"
    TRUNCATED_BY_PROVIDER = "truncated_by_provider"
    INCOMPLETE_TOOL_CALL = "incomplete_tool_call"
    MISSING_FINISH_REASON = "missing_finish_reason"
    INVALID_ARGUMENTS = "invalid_arguments"
    EMPTY_ANSWER = "empty_answer"
    RECORD_FAILED = "record_failed"


class Cause(StrEnum):
    """Which timeout, connecting step or limit it was, or why a tool call is incomplete."""

    CONNECT = "connect"
    IDLE = "idle"
    PROGRESS = "progress"
    TOTAL = "total"
    FIRST_OUTPUT = "first_output"

    NAME = "name"
    REFUSAL = "refusal"
    NETWORK = "network"
    PROXY = "proxy"
    CERTIFICATE = "certificate"
    TLS = "tls"
    TRUST_STORE = "trust_store"
    DESCRIPTORS = "descriptors"

    EVENT_BYTES = "event_bytes"
    CONTENT_BYTES = "content_bytes"
    BODY_BYTES = "body_bytes"
    TOOL_CALLS = "tool_calls"
    DEPTH = "depth"
    HEADER_BYTES = "header_bytes"
    FLOOD = "flood"

    DIALECT = "dialect"

    BAD_JSON = "bad_json"  # the model wrote arguments that are not one JSON object
    CUT = "cut"  # a call is truncated, or an announced call is missing
    FRAGMENTS = "fragments"  # the fragments contradict each other, or one is lost


class CompletionBasis(StrEnum):
    """What proved that a response is complete."""

    DONE_MARKER = "done_marker"
    ROUTE_CONTRACT_EOF = "route_contract_eof"
    WHOLE_DOCUMENT = "whole_document"
    UNKNOWN = "unknown"


class ReadOutcome(StrEnum):
    """Why reading stopped."""

    DONE_MARKER = "done_marker"
    CLEAN_EOF = "clean_eof"
    INVALID_FRAME = "invalid_frame"
    PROVIDER_ERROR = "provider_error"
    READ_ERROR = "read_error"
    TIMEOUT = "timeout"
    CANCELLED = "cancelled"
    LIMIT_EXCEEDED = "limit_exceeded"
    NOT_READ = "not_read"
    UNKNOWN = "unknown"


class TailKind(StrEnum):
    """The last structure that a body held."""

    NONE = "none"
    DONE_LITERAL = "done_literal"
    JSON_FRAME = "json_frame"
    COMMENT = "comment"
    EMPTY_DATA = "empty_data"
    UNKNOWN_NON_JSON = "unknown_non_json"
    PARTIAL_FRAME = "partial_frame"
    UNKNOWN = "unknown"


class FinishClass(StrEnum):
    """A provider's finish reason, normalized."""

    NONE = "none"
    STOP = "stop"
    TOOL_CALLS = "tool_calls"
    LENGTH = "length"
    CONTENT_FILTER = "content_filter"
    ERROR = "error"
    OTHER = "other"
    UNKNOWN = "unknown"


class ContractCheck(StrEnum):
    """The checks of a route contract, in the order in which they are made."""

    C1 = "C1"
    C2 = "C2"
    C3 = "C3"
    C4 = "C4"
    C5 = "C5"
    C6 = "C6"
    C7 = "C7"
    C8 = "C8"
    C9 = "C9"
    UNKNOWN = "unknown"


class ProtocolClass(StrEnum):
    """The HTTP version."""

    HTTP1 = "http1"
    HTTP2 = "http2"
    OTHER = "other"


class FramingClass(StrEnum):
    """How HTTP marked the end of the body."""

    HTTP2_STREAM = "http2_stream"
    KNOWN_LENGTH = "known_length"
    CHUNKED = "chunked"
    CLOSE_DELIMITED = "close_delimited"
    UNKNOWN = "unknown"


class LengthRelation(StrEnum):
    """Whether the body was as long as its head declared."""

    MATCH = "match"
    MISMATCH = "mismatch"
    UNKNOWN = "unknown"


class ToolKind(StrEnum):
    """What a call's input is: JSON arguments, free text, or an item that the provider defines."""

    FUNCTION = "function"
    CUSTOM = "custom"
    BUILTIN = "builtin"


class Halt(Exception):
    """Parsing has stopped: raised by the layer that detects it, and caught by the machine."""

    def __init__(self, outcome: ReadOutcome, cause: Cause | None = None) -> None:
        self.outcome = outcome
        self.cause = cause
