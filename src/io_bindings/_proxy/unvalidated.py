"""Logs a request that cannot be validated.

Only the log names the upstream's host and path. They are not disclosed to the client.
"""

import logging

from sse_machine._classifier.causes import describe_cause
from sse_machine._classifier.requests import RequestKind, classify_by_response
from sse_machine._classifier.unvalidated import UnvalidatedRule
from sse_machine._proxy.headers import get_header_value
from sse_machine._proxy.reply import Head

_log = logging.getLogger("sse_machine")


def warn_of_unvalidated(address: str) -> None:
    _log.warning("a request is passing unguarded to %s: %s", address, describe_cause(address))


def log_refusal(address: str) -> None:
    text = "a request to %s was refused: %s; --unjudged warn lets it pass unguarded"
    _log.warning(text, address, describe_cause(address))


class UnvalidatedCheck:
    """Applies `rule` to a request that is not validated, and again once its response head
    classifies it."""

    def __init__(self, rule: UnvalidatedRule, kind: RequestKind, origin: str, path: str) -> None:
        self._rule, self._kind = rule, kind
        self._origin, self._path = origin, path
        rule.apply(kind, origin, path)

    def check_head(self, head: Head) -> None:
        if self._kind is RequestKind.UNKNOWN and head.status < 300:
            kind = classify_by_response(get_header_value(head.headers, "content-type"))
            self._rule.apply(kind, self._origin, self._path)
