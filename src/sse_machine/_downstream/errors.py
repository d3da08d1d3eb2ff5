"""The status, code and message with which the proxy and `Relay` report a rejection.

A retryable rejection takes the form that clients retry, and a permanent one the form that they do
not. A provider's own error keeps its type and code.
"""

from dataclasses import replace

from .._dialects.encoder import ErrorNotice, build_error_notice
from .._http.head import ResponseHead, first_header, is_success
from .._types.enums import Cause, Failure
from .._validator.snapshot import ResponseSnapshot
from .._validator.verdict import Verdict, explain_rejection

OK, BAD_REQUEST, BAD_GATEWAY, UNAVAILABLE = 200, 400, 502, 503
MAX_HTTP_STATUS = 599  # parsers take any three digits, but servers do not
_MAX_QUOTE_LENGTH = 1000
# OpenAI's words for a temporary error. Several agents retry an error event only if it has them.
_RETRY_INVITATION = "You can retry your request."
_REDIRECTED = build_error_notice(
    BAD_GATEWAY,
    "redirect",
    "the upstream redirected this model call, and a client that followed would bypass validation; "
    "the proxy follows only a 307 or a 308 that stays on the upstream's host; no tool ran",
)


def get_gateway_status(cause: Cause | None) -> int:
    """A gateway that is out of descriptors is overloaded, and its upstream is not at fault."""
    return UNAVAILABLE if cause is Cause.DESCRIPTORS else BAD_GATEWAY


def is_redirect(head: ResponseHead) -> bool:
    return 300 <= head.status < 400 and bool(first_header(head, "location"))


def describe_rejection(
    verdict: Verdict,
    snapshot: ResponseSnapshot,
    advice: str,
    is_invited: bool,
    permanent_status: int,
) -> ErrorNotice:
    """`is_invited` says whether the client should retry."""
    head, reason = snapshot.head, verdict.error
    if head and is_redirect(head):
        return _REDIRECTED
    if head and not is_success(head):
        reason = f"the upstream responded with status {head.status}"
    if verdict.provider_error and verdict.provider_error.message:
        # The client would have read this message itself, and has no other way to learn it.
        reason = f"{reason}: {verdict.provider_error.message[:_MAX_QUOTE_LENGTH]}"
    message = explain_rejection(verdict, reason) + (f"; {advice}" if advice else "")
    if is_invited:
        message += f". {_RETRY_INVITATION}"
    # Clients retry a 502 and not a 400, and some of them ignore `x-should-retry`. An upstream that
    # cannot be reached, even for a bad certificate, is never the request's fault.
    is_unreachable = head is None and is_invited == verdict.retryable
    is_gateway_error = is_invited or is_unreachable or bool(head and head.status > MAX_HTTP_STATUS)
    status = get_gateway_status(verdict.cause) if is_gateway_error else permanent_status
    notice = build_error_notice(status, str(verdict.failure), message)
    error = snapshot.parsed.error if verdict.failure is Failure.PROVIDER_ERROR else None
    return replace(notice, provider_fields=error.fields) if error else notice
