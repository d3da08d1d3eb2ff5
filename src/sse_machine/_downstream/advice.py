"""What a user can change so that a response like the rejected one is released.

Advice is fixed text, and so holds no content.
"""

from collections.abc import Sequence

from .._types.enums import ContractCheck, Failure, ProtocolClass
from .._validator.contract import RouteContract, run_checks
from .._validator.snapshot import ResponseSnapshot
from .._validator.verdict import Verdict

_NEEDS_HTTP2 = (
    "the route contract holds but for C2: make the HTTP client with http2=True, "
    "which the server must accept"
)
_NEEDS_USAGE = 'the route contract needs stream_options={"include_usage": True} in the request'
_NEEDS_ONE_CHOICE = "the guard refuses all tool calls of a request with n above 1"


def get_advice(
    verdict: Verdict,
    snapshot: ResponseSnapshot | None,
    contracts: Sequence[RouteContract],
    offers_http2: bool,
) -> str:
    assert snapshot and snapshot.spec
    spec, failed_check = snapshot.spec, verdict.observation.contract_check
    if verdict.failure is Failure.MULTIPLE_CHOICES and spec.many_choices:
        return "" if snapshot.parsed.is_document else _NEEDS_ONE_CHOICE
    if failed_check in (None, ContractCheck.C1):  # no contract covers the route
        return ""
    if _lacked_only_http2(snapshot, contracts) and not offers_http2:
        return _NEEDS_HTTP2
    return "" if spec.asks_usage else _NEEDS_USAGE


def _lacked_only_http2(snapshot: ResponseSnapshot, contracts: Sequence[RouteContract]) -> bool:
    failed = [check for check, holds in run_checks(contracts, snapshot).items() if not holds]
    is_http1 = snapshot.boundary and snapshot.boundary.protocol_class is ProtocolClass.HTTP1
    return failed == [ContractCheck.C2] and bool(is_http1)
