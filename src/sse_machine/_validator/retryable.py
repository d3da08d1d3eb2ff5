"""Decides whether a failure is retryable. Nothing here retries.

A failure in transit is retryable. One that the request causes, such as a token limit or an invalid
key, is permanent. A provider's own classification takes precedence.
"""

import re

from .._dialects.errors import ErrorReport
from .._http.head import ResponseHead, first_header, is_success
from .._types.enums import Cause, Failure
from .._types.finish import FinishCategory
from .._types.rules import Rule
from .snapshot import ResponseSnapshot

_PERMANENT_FAILURES = (
    Failure.CANCELLED,
    Failure.LIMIT_EXCEEDED,
    Failure.MULTIPLE_CHOICES,
    Failure.TRUNCATED_BY_PROVIDER,
)
_PERMANENT_FINISHES = frozenset(
    {FinishCategory.PAUSED, FinishCategory.LIMIT, FinishCategory.FILTER, FinishCategory.OTHER}
)
_PERMANENT_CAUSES = (Cause.CERTIFICATE, Cause.TRUST_STORE)
# Labels are compared in lower case and without `_`, since some APIs write them in camel case.
_PERMANENT_LABEL = re.compile(
    "invalid|validation|auth|permission|accessdenied|notfound|quota|billing|length|toolarge"
    "|credit|balance(?!r)|contentfilter|contentpolicy|imagetoo|imageparse|unsupportedimage|emptyimage"
)
# A provider's safety system stopped the request, whatever status or type accompanies the code.
_SAFETY_LABEL = re.compile("(?:policy|policyviolation|dataresidencymismatch)$")
_TRANSIENT_LABEL = re.compile("overload|ratelimit|throttl|servererror|apierror|timeout|unavailable")
# HTTP 429 is a rate limit (retryable) or exhausted quota (permanent). A per-minute quota is a rate
# limit, so the word "quota" alone in a message is not enough.
_EXHAUSTED_LABEL = re.compile(
    "insufficient(?!.{0,16}(?:resource|capacity))|billing|credit|balance(?!r)|currentquota|spend"
    "|usagelimit"
)
_EXHAUSTED_MESSAGE = re.compile(
    "insufficient (account )?(balance|credit|funds|quota)|credit balance is too low|out of credits"
    "|all available credits|(spend|spending) limit"
)
_UNAUTHORIZED, _FAILED_DEPENDENCY, _TOO_MANY_REQUESTS = 401, 424, 429


def is_retryable(failure: Failure, rule: Rule | None, snapshot: ResponseSnapshot) -> bool:
    head, parsed = snapshot.head, snapshot.parsed
    if rule is Rule.TRUNCATED_JSON:
        return not snapshot.is_stopped_early
    if parsed.error and any(map(_SAFETY_LABEL.search, _normalize_labels(parsed.error))):
        return False
    if failure in _PERMANENT_FAILURES or snapshot.cause in _PERMANENT_CAUSES:
        return False
    if head and not is_success(head):
        return _is_response_retryable(head, parsed.error)
    if FinishCategory.FAILED_PERMANENTLY in parsed.finish_categories:
        return False
    if parsed.error:
        return _is_error_retryable(parsed.error, parsed.data_events > 0 and not parsed.is_document)
    if failure is Failure.NOT_EVENT_STREAM:
        return snapshot.is_empty
    if failure in (Failure.PROVIDER_ERROR, Failure.MISSING_FINISH_REASON):
        return True
    # A malformed response that the provider also stopped early would be stopped again.
    return not (
        snapshot.is_stopped_early
        if parsed.tool_seen
        else parsed.finish_categories & _PERMANENT_FINISHES
    )


def _is_response_retryable(head: ResponseHead, error: ErrorReport | None) -> bool:
    should_retry = first_header(head, "x-should-retry").lower()  # sent by OpenAI and Anthropic
    # A retry has the same key.
    if should_retry in ("true", "false") and head.status != _UNAUTHORIZED:
        return should_retry == "true"
    if head.status == _FAILED_DEPENDENCY:  # Bedrock's, both for a broken stream and a bad request
        labels = [
            first_header(head, "x-amzn-errortype").lower(),
            *(_normalize_labels(error) if error else ()),
        ]
        return any("modelstreamerror" in label for label in labels)
    return _is_status_retryable(head.status, error)


def _is_status_retryable(status: int, error: ErrorReport | None) -> bool:
    if status == _TOO_MANY_REQUESTS:
        return not (error and _is_quota_exhausted(error))
    return status in (408, 409) or 500 <= status < 600  # 409 is a lock that timed out


def _is_quota_exhausted(error: ErrorReport) -> bool:
    if error.is_permanent or any(map(_EXHAUSTED_LABEL.search, _normalize_labels(error))):
        return True
    return bool(_EXHAUSTED_MESSAGE.search((error.provider_error.message or "").lower()))


def _is_error_retryable(error: ErrorReport, in_stream: bool) -> bool:
    if error.is_permanent is not None:
        return not error.is_permanent
    if _is_quota_exhausted(error):
        return False
    for label in _normalize_labels(error):
        if re.fullmatch("[45][0-9][0-9]", label):
            return _is_status_retryable(int(label), error)
        if _PERMANENT_LABEL.search(label):
            return False
        if _TRANSIENT_LABEL.search(label):
            return True
    return in_stream  # a request that began to stream was acceptable


def _normalize_labels(error: ErrorReport) -> list[str]:
    return [str(label).lower().replace("_", "") for label in error.labels]
