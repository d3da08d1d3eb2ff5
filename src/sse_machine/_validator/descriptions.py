"""The fixed messages of `Verdict.error`. Nothing from a peer is ever put into one."""

from .._types.enums import Cause, Failure
from .._types.rules import Rule

_FAILURES = {
    Failure.CONNECT_ERROR: "the connection could not be made",
    Failure.READ_ERROR: "the response was truncated or corrupted in transit",
    Failure.TIMEOUT: "the call timed out",
    Failure.CANCELLED: "the caller cancelled the call",
    Failure.LIMIT_EXCEEDED: "the response exceeded a limit",
    Failure.HTTP_STATUS: "the response status was not 2xx",
    Failure.PROVIDER_ERROR: "the provider reported an error in its response",
    Failure.INVALID_FRAME: "the stream has a truncated or malformed frame",
    Failure.NOT_EVENT_STREAM: "the response is not a readable event stream",
    Failure.SPLICED_RESPONSE: "a second response begins in the middle of the first",
    Failure.MULTIPLE_CHOICES: "a tool call came in a choice other than the first",
    Failure.TRUNCATED_BY_PROVIDER: "the provider stopped the model before its tool calls were done",
    Failure.INCOMPLETE_TOOL_CALL: "a tool call is incomplete or contradicts itself",
    Failure.MISSING_FINISH_REASON: (
        "the response has no finish reason, so a gateway may have truncated it; if the route "
        "never sends one, ask for usage (stream_options.include_usage), or accept the terminal "
        "event alone with Policy(require_finish_reason=False) or --marker-alone"
    ),
    Failure.EMPTY_ANSWER: "the model ended with neither a tool call nor text",
    Failure.INVALID_ARGUMENTS: "a tool call does not match the tools that the request declared",
    Failure.RECORD_FAILED: "the verdict could not be stored in the ledger",
}
_CAUSES = {
    Cause.CONNECT: "connecting took longer than Timeouts.connect",
    Cause.IDLE: "no bytes arrived for Timeouts.idle",
    Cause.PROGRESS: "the model gave no output for Timeouts.progress",
    Cause.TOTAL: "it took longer than Timeouts.total",
    Cause.FIRST_OUTPUT: "the model gave no output within Timeouts.first_output",
    Cause.NAME: "the host name did not resolve",
    Cause.REFUSAL: "the host refused it",
    Cause.NETWORK: "the host is unreachable",
    Cause.PROXY: "the proxy is unreachable or refused the tunnel",
    Cause.CERTIFICATE: "the certificate is not trusted for this host",
    Cause.TLS: "the TLS handshake failed",
    Cause.TRUST_STORE: "SSL_CERT_FILE or SSL_CERT_DIR names a path that does not exist",
    Cause.DESCRIPTORS: "this process has no file descriptor left",
    Cause.DIALECT: "it is in another dialect",
    Cause.BAD_JSON: "the model wrote arguments that are not one JSON object",
    Cause.CUT: "a call is truncated, or was announced and is missing",
    Cause.FRAGMENTS: "its fragments contradict each other, or one is lost",
    Cause.EVENT_BYTES: "Limits.event_bytes",
    Cause.CONTENT_BYTES: "Limits.content_bytes",
    Cause.BODY_BYTES: "Limits.body_bytes",
    Cause.TOOL_CALLS: "Limits.tool_calls",
    Cause.DEPTH: "Limits.depth",
    Cause.HEADER_BYTES: "Limits.header_bytes",
    Cause.FLOOD: "too many HTTP/2 frames without body data",
}
_TRUNCATED_TEXT = "the provider stopped the model before its text was done"
_MARKUP_OPTION = (
    "; if the client parses such markup itself, set Policy(require_parsed_calls=False) or "
    "--no-parsed-calls"
)
# Rules that the message of their failure would describe wrongly.
_RULES = {
    Rule.TRUNCATED_TEXT: _TRUNCATED_TEXT,
    Rule.TRUNCATED_BEFORE_OUTPUT: _TRUNCATED_TEXT,
    Rule.TRUNCATED_BEFORE_FORCED_CALL: "the token limit ended the response before the forced call",
    Rule.TRUNCATED_JSON: "the request asks for JSON, and the response's JSON is incomplete",
    Rule.UNPARSED_CALL: f"the server left a tool call unparsed in the text{_MARKUP_OPTION}",
    Rule.UNPARSED_ARGUMENTS: (
        f"the server left a tool call's arguments unparsed in the text{_MARKUP_OPTION}"
    ),
    Rule.DELIMITER_IN_ARGUMENTS: (
        f"a tool call's argument ends in a delimiter of the model's call markup{_MARKUP_OPTION}"
    ),
    Rule.REPEATED_CALL: "the response repeats a tool call, and the request forbids parallel calls",
    Rule.ANCHOR_MISSING: "the continuation does not repeat the end of the forwarded text",
    Rule.TEXT_REPEATED: "the continuation starts the forwarded text again",
    Rule.NOTHING_ADDED: "the continuation adds nothing to an unfinished sentence",
    Rule.INTERRUPTED_CALL_MISSING: "the continuation lacks the tool call that was interrupted",
    Rule.FORCED_CALL_MISSING: "the request forces a tool call, and the response has only text",
}


def describe(failure: Failure, cause: Cause | None = None, rule: Rule | None = None) -> str:
    """An incomplete call has one message whatever its cause, since programs may compare it."""
    if rule in _RULES:
        return _RULES[rule]
    if cause is None or failure is Failure.INCOMPLETE_TOOL_CALL:
        return _FAILURES[failure]
    return f"{_FAILURES[failure]}: {describe_cause(cause)}"


def describe_cause(cause: Cause) -> str:
    return _CAUSES[cause]


def describe_missing_terminal_event(event_name: str, has_tools: bool) -> str:
    return f"{'tool call stream' if has_tools else 'stream'} ended before {event_name}"
