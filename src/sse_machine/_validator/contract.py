"""The one exception to the terminal event: a verified route, at a provably clean EOF.

Some routes never send `[DONE]`. An operator who has verified one names it in a contract. Its calls
are then released only if nine checks all hold, which together replace the terminal event.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from hashlib import sha256

from .._http.url import contract_route
from .._types.enums import ContractCheck, FramingClass, LengthRelation, ReadOutcome, TailKind
from .calls import assemble_calls, match_declarations
from .observation import BodyBoundary
from .snapshot import ResponseSnapshot


@dataclass(frozen=True, slots=True)
class RouteContract:
    """Declares that one model at one base URL ends valid chat streams without `[DONE]`."""

    model: str
    base_url: str
    identity_sha256: str

    @classmethod
    def for_route(cls, model: str, base_url: str) -> RouteContract:
        """Normalise the URL and compute the digest. Raises `ValueError` if it could never match."""
        route = contract_route(base_url)
        if not model or route is None:
            raise ValueError(
                "a contract needs a model, and an https URL with no userinfo, query or fragment"
            )
        return cls(model, route, compute_route_digest(model, route))


def compute_route_digest(model: str, route: str) -> str:
    return sha256(f"openai-chat\n{model}\n{route}".encode(errors="surrogatepass")).hexdigest()


def is_valid_contract(contract: RouteContract) -> bool:
    """Whether it names a route that a contract can cover, with that route's digest."""
    route = contract_route(contract.base_url)
    if not contract.model or route is None:
        return False
    return contract.identity_sha256.lower() == compute_route_digest(contract.model, route)


def run_checks(
    contracts: Sequence[RouteContract], snapshot: ResponseSnapshot
) -> dict[ContractCheck, bool]:
    """Each check, in order, and whether it holds. All must hold for a release."""
    parsed, spec, boundary = snapshot.parsed, snapshot.spec, snapshot.boundary
    calls = assemble_calls(snapshot)
    finished_once = parsed.finish_count == 1 and str(parsed.finish_reason).lower() == "tool_calls"
    one_choice = not (parsed.multiple_choices or snapshot.has_call_among_choices)
    return {
        ContractCheck.C1: any(_matches_route(contract, snapshot) for contract in contracts),
        ContractCheck.C2: boundary is not None and _has_verified_end(boundary),
        ContractCheck.C3: snapshot.outcome is ReadOutcome.CLEAN_EOF,
        ContractCheck.C4: finished_once and one_choice and not snapshot.is_stopped_early,
        ContractCheck.C5: spec is not None and spec.asks_usage and parsed.usage_after_finish,
        ContractCheck.C6: not parsed.fragments_after_finish,
        ContractCheck.C7: isinstance(calls, tuple) and not snapshot.frame_loss,
        ContractCheck.C8: isinstance(calls, tuple)
        and all(call.name in snapshot.declared_tools for call in calls)
        and match_declarations(calls, snapshot),
        ContractCheck.C9: snapshot.tail_kind is TailKind.JSON_FRAME,
    }


def _matches_route(contract: RouteContract, snapshot: ResponseSnapshot) -> bool:
    spec, head = snapshot.spec, snapshot.head
    return (
        spec is not None
        and not (head and head.redirected)  # the response came from a route that nobody verified
        and is_valid_contract(contract)
        and contract.model == spec.model
        and contract_route(contract.base_url) == contract_route(spec.base_url)
    )


def _has_verified_end(boundary: BodyBoundary) -> bool:
    """A proxy can end a chunked or close-delimited body cleanly after its upstream has failed."""
    if boundary.framing_class is FramingClass.HTTP2_STREAM:
        return boundary.eof_seen
    is_sized = boundary.framing_class is FramingClass.KNOWN_LENGTH
    return is_sized and boundary.length_relation is LengthRelation.MATCH
