"""The validation rules by name, and the failure and cause that each one reports."""

from enum import StrEnum

from .enums import Cause, Failure, Halt, ReadOutcome


class Rule(StrEnum):
    """The rule that rejected a response. It may gain members."""

    CONNECT_ERROR = "connect_error"
    READ_ERROR = "read_error"
    TIMEOUT = "timeout"
    LIMIT_EXCEEDED = "limit_exceeded"
    ARGUMENT_DEPTH = "argument_depth"
    HTTP_STATUS = "http_status"
    ERROR_EVENT = "error_event"
    ERROR_FINISH_REASON = "error_finish_reason"
    LATE_ERROR = "late_error"
    MALFORMED_FRAME = "malformed_frame"
    FIELD_TYPE = "field_type"
    TRUNCATED_FRAME = "truncated_frame"
    CORRUPT_FRAME = "corrupt_frame"
    TRAILING_KEEP_ALIVE = "trailing_keep_alive"
    BLANK_DATA_IN_CALL = "blank_data_in_call"
    EVENT_WITHOUT_DATA = "event_without_data"
    NON_FIELD_LINE = "non_field_line"
    ABSORBED_DATA_LINE = "absorbed_data_line"
    UNSUPPORTED_ENCODING = "unsupported_encoding"
    WRONG_DIALECT = "wrong_dialect"
    NO_RESPONSE = "no_response"
    MISSING_END_MARKER = "missing_end_marker"
    SPLICED_RESPONSE = "spliced_response"
    MULTIPLE_CHOICES = "multiple_choices"
    TRUNCATED_CALLS = "truncated_calls"
    TRUNCATED_TEXT = "truncated_text"
    TRUNCATED_BEFORE_OUTPUT = "truncated_before_output"
    TRUNCATED_BEFORE_FORCED_CALL = "truncated_before_forced_call"
    TRUNCATED_JSON = "truncated_json"
    DROPPED_CALL = "dropped_call"
    INVALID_JSON_ARGUMENTS = "invalid_json_arguments"
    DUPLICATE_KEY = "duplicate_key"
    UNPARSED_CALL = "unparsed_call"
    UNPARSED_ARGUMENTS = "unparsed_arguments"
    DELIMITER_IN_ARGUMENTS = "delimiter_in_arguments"
    ANNOUNCED_CALL_MISSING = "announced_call_missing"
    UNCLOSED_CALL = "unclosed_call"
    BLANK_ARGUMENTS = "blank_arguments"
    TRUNCATED_ARGUMENTS = "truncated_arguments"
    MISSING_NAME = "missing_name"
    MISSING_ID = "missing_id"
    DUPLICATE_ID = "duplicate_id"
    LONE_SURROGATE = "lone_surrogate"
    IDENTITY_CHANGED = "identity_changed"
    KIND_CHANGED = "kind_changed"
    AMBIGUOUS_FRAGMENT_ID = "ambiguous_fragment_id"
    ORPHAN_FRAGMENT = "orphan_fragment"
    UNSUPPORTED_CALL_FORM = "unsupported_call_form"
    MIXED_ARGUMENT_FORMS = "mixed_argument_forms"
    INVALID_PARTIAL_ARGUMENTS = "invalid_partial_arguments"
    RESTATEMENT_MISMATCH = "restatement_mismatch"
    RESUMPTION_MISMATCH = "resumption_mismatch"
    ABANDONED_CALL = "abandoned_call"
    INDEX_REUSED = "index_reused"
    INDEX_GAP = "index_gap"
    JSON_OUTSIDE_DATA = "json_outside_data"
    REPEATED_CALL = "repeated_call"
    MISSING_FINISH_REASON = "missing_finish_reason"
    RUNNING_OUTPUT_COUNT = "running_output_count"
    SCHEMA_MISMATCH = "schema_mismatch"
    EMPTY_ANSWER = "empty_answer"
    FORCED_CALL_MISSING = "forced_call_missing"
    ANCHOR_MISSING = "anchor_missing"
    TEXT_REPEATED = "text_repeated"
    NOTHING_ADDED = "nothing_added"
    INTERRUPTED_CALL_MISSING = "interrupted_call_missing"
    RECORD_FAILED = "record_failed"
    UNKNOWN = "unknown"


class InvalidFrame(Halt):
    """Stops parsing at a frame that violates `rule`."""

    def __init__(self, rule: Rule) -> None:
        super().__init__(ReadOutcome.INVALID_FRAME)
        self.rule = rule


_RULES_BY_OUTCOME: dict[tuple[Failure, Cause | None], tuple[Rule, ...]] = {
    (Failure.CONNECT_ERROR, None): (Rule.CONNECT_ERROR,),
    (Failure.READ_ERROR, None): (Rule.READ_ERROR,),
    (Failure.TIMEOUT, None): (Rule.TIMEOUT,),
    (Failure.LIMIT_EXCEEDED, None): (Rule.LIMIT_EXCEEDED,),
    (Failure.LIMIT_EXCEEDED, Cause.DEPTH): (Rule.ARGUMENT_DEPTH,),
    (Failure.HTTP_STATUS, None): (Rule.HTTP_STATUS,),
    (Failure.PROVIDER_ERROR, None): (Rule.ERROR_EVENT, Rule.ERROR_FINISH_REASON, Rule.LATE_ERROR),
    (Failure.INVALID_FRAME, None): (
        Rule.MALFORMED_FRAME,
        Rule.FIELD_TYPE,
        Rule.TRUNCATED_FRAME,
        Rule.CORRUPT_FRAME,
        Rule.TRAILING_KEEP_ALIVE,
        Rule.BLANK_DATA_IN_CALL,
        Rule.EVENT_WITHOUT_DATA,
        Rule.NON_FIELD_LINE,
        Rule.ABSORBED_DATA_LINE,
    ),
    (Failure.NOT_EVENT_STREAM, None): (Rule.UNSUPPORTED_ENCODING, Rule.NO_RESPONSE),
    (Failure.NOT_EVENT_STREAM, Cause.DIALECT): (Rule.WRONG_DIALECT,),
    (Failure.MISSING_END_MARKER, None): (Rule.MISSING_END_MARKER,),
    (Failure.SPLICED_RESPONSE, None): (
        Rule.SPLICED_RESPONSE,
        Rule.ANCHOR_MISSING,
        Rule.TEXT_REPEATED,
        Rule.NOTHING_ADDED,
    ),
    (Failure.MULTIPLE_CHOICES, None): (Rule.MULTIPLE_CHOICES,),
    (Failure.TRUNCATED_BY_PROVIDER, None): (
        Rule.TRUNCATED_CALLS,
        Rule.TRUNCATED_TEXT,
        Rule.TRUNCATED_BEFORE_OUTPUT,
        Rule.TRUNCATED_BEFORE_FORCED_CALL,
        Rule.TRUNCATED_JSON,
    ),
    (Failure.INCOMPLETE_TOOL_CALL, Cause.BAD_JSON): (
        Rule.DROPPED_CALL,
        Rule.INVALID_JSON_ARGUMENTS,
        Rule.DUPLICATE_KEY,
        Rule.UNPARSED_CALL,
        Rule.UNPARSED_ARGUMENTS,
        Rule.DELIMITER_IN_ARGUMENTS,
    ),
    (Failure.INCOMPLETE_TOOL_CALL, Cause.CUT): (
        Rule.ANNOUNCED_CALL_MISSING,
        Rule.INTERRUPTED_CALL_MISSING,
        Rule.UNCLOSED_CALL,
        Rule.BLANK_ARGUMENTS,
        Rule.TRUNCATED_ARGUMENTS,
    ),
    (Failure.INCOMPLETE_TOOL_CALL, Cause.FRAGMENTS): (
        Rule.MISSING_NAME,
        Rule.MISSING_ID,
        Rule.DUPLICATE_ID,
        Rule.LONE_SURROGATE,
        Rule.IDENTITY_CHANGED,
        Rule.KIND_CHANGED,
        Rule.AMBIGUOUS_FRAGMENT_ID,
        Rule.ORPHAN_FRAGMENT,
        Rule.UNSUPPORTED_CALL_FORM,
        Rule.MIXED_ARGUMENT_FORMS,
        Rule.INVALID_PARTIAL_ARGUMENTS,
        Rule.RESTATEMENT_MISMATCH,
        Rule.RESUMPTION_MISMATCH,
        Rule.ABANDONED_CALL,
        Rule.INDEX_REUSED,
        Rule.INDEX_GAP,
        Rule.JSON_OUTSIDE_DATA,
        Rule.REPEATED_CALL,
    ),
    (Failure.MISSING_FINISH_REASON, None): (Rule.MISSING_FINISH_REASON, Rule.RUNNING_OUTPUT_COUNT),
    (Failure.INVALID_ARGUMENTS, None): (Rule.SCHEMA_MISMATCH,),
    (Failure.EMPTY_ANSWER, None): (Rule.EMPTY_ANSWER, Rule.FORCED_CALL_MISSING),
    (Failure.RECORD_FAILED, None): (Rule.RECORD_FAILED,),
}
RULE_OUTCOMES = {rule: outcome for outcome, rules in _RULES_BY_OUTCOME.items() for rule in rules}
