"""The recommended action for each verdict, and the description of each contract check."""

from sse_machine import Cause, Failure, Rule, State, Verdict

_STATES = {
    State.RELEASED: "Run the tool calls: the response is proven complete.",
    State.COMPLETED: "Use the response: it is proven complete, and there is no tool to run.",
    State.UNCONFIRMED: "No tool was called. Completion is not proven, so it may be truncated.",
}
FAILURES = {
    Failure.CONNECT_ERROR: "Check the base URL, the proxy and the trust store. Nothing was sent.",
    Failure.READ_ERROR: "Send the request again. If it recurs, check the intermediate proxies.",
    Failure.TIMEOUT: "Send the request again, or raise the timeout that fired.",
    Failure.CANCELLED: "Nothing: the caller cancelled before the verdict.",
    Failure.LIMIT_EXCEEDED: "Raise that limit only if you expect such a response.",
    Failure.HTTP_STATUS: "Read the provider's message. Retry only if the verdict is retryable.",
    Failure.PROVIDER_ERROR: "Read the provider's message, and retry if the verdict is retryable.",
    Failure.INVALID_FRAME: "Send the request again. If it recurs, a gateway is corrupting frames.",
    Failure.NOT_EVENT_STREAM: "Check the base URL and the dialect, and what the route returns.",
    Failure.MISSING_END_MARKER: (
        "Send the request again. If this chat route never sends [DONE], try `sse-machine probe`."
    ),
    Failure.SPLICED_RESPONSE: "Send the request again. A gateway spliced two responses.",
    Failure.MULTIPLE_CHOICES: "Ask for one choice (n=1) when the request has tools.",
    Failure.TRUNCATED_BY_PROVIDER: "Raise the token limit, or change what the provider filtered.",
    Failure.INCOMPLETE_TOOL_CALL: (
        "Send the request again. If it recurs, the provider or a gateway corrupts tool calls."
    ),
    Failure.MISSING_FINISH_REASON: (
        "Send the request again. If this route never sends one, ask for usage, or give "
        "--marker-alone."
    ),
    Failure.INVALID_ARGUMENTS: (
        "Send the request again. The check needs the request's tools (for a replay: --request)."
    ),
    Failure.EMPTY_ANSWER: "Send the request again. If it recurs, the model has nothing to add.",
    Failure.RECORD_FAILED: "Repair the ledger, then resume the run.",
}
CHECKS = {
    "C1": "a contract names this model and base URL, and there was no redirect",
    "C2": "the framing proves the end: HTTP/2's END_STREAM, or a length that matches",
    "C3": "the body was read to a clean end",
    "C4": "one finish reason came, it is tool_calls, and there is one choice",
    "C5": "usage was asked for, and came in or after the finish chunk",
    "C6": "no tool fragment came after the finish chunk",
    "C7": "every call has an id, a name and a JSON object of arguments",
    "C8": "every call matches a tool that the request declared",
    "C9": "the last thing in the stream is a JSON frame",
}
# The checks whose failure a retry seldom fixes.
_UNDER_CONTRACT = {
    "C2": "Use HTTP/2. To replay that, save it with `call --record`: curl loses its framing.",
    "C5": "Ask for usage (stream_options.include_usage). If you did, send the request again.",
    "C8": "Declare the tool in the request. If you did, send the request again.",
}
_MARKUP_ADVICE = (
    "Send the request again. If it recurs, check the server's tool call parser. If the client "
    "parses call markup itself, give --no-parsed-calls."
)
# The rules for which the advice of their failure would mislead.
_RULES = {
    Rule.UNPARSED_CALL: _MARKUP_ADVICE,
    Rule.UNPARSED_ARGUMENTS: _MARKUP_ADVICE,
    Rule.DELIMITER_IN_ARGUMENTS: _MARKUP_ADVICE,
    Rule.FORCED_CALL_MISSING: "Send the request again. If it recurs, tool_choice is not enforced.",
}


def get_advice(verdict: Verdict) -> str:
    if verdict.failure is None:
        return _STATES[verdict.state]
    advice = FAILURES[verdict.failure]
    if verdict.failure is Failure.MISSING_END_MARKER:
        advice = _UNDER_CONTRACT.get(verdict.observation.contract_check or "", advice)
    if verdict.cause is Cause.BAD_JSON:
        advice = "Send the request again, or tell the model that its arguments were not valid JSON."
    if verdict.observation.rule in _RULES:
        advice = _RULES[verdict.observation.rule]
    return f"Run no tool. {advice}"
