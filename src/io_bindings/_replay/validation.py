"""Applies the user's options to the exchanges of a file, and collects their verdicts."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from sse_machine import Verdict
from sse_machine._dialects import DEFAULT, all_dialects, find_dialect
from sse_machine._stored.exchange import Exchange
from sse_machine._stored.validation import (
    CannotValidate,
    NotModelResponse,
    ReplayOptions,
    assume_contracts,
    check_is_model_response,
    classify_saved_request,
    has_output,
    validate_as_dialect,
    validate_by_spec,
    validate_entry,
)
from sse_machine._types.spec import CallSpec


@dataclass(frozen=True)
class SavedCall:
    """A model call in a file of traffic. `entry` counts all the file's exchanges, from 1."""

    entry: int
    method: str
    url: str  # without its userinfo and query, where keys may be
    verdict: Verdict | None
    not_judged: str | None = None


def validate_traffic(
    exchanges: Iterable[Exchange], overrides: ReplayOptions
) -> Iterator[SavedCall]:
    for entry, exchange in enumerate(exchanges, 1):
        request, verdict, reason = exchange.request, None, None
        assert request
        try:
            verdict = validate_entry(request, exchange.response, overrides)
        except NotModelResponse:
            continue
        except CannotValidate as error:
            reason = str(error)
        yield SavedCall(entry, request.method, request.origin + request.parts.path, verdict, reason)


def validate_exchange(exchange: Exchange, overrides: ReplayOptions) -> Verdict:
    """A file's only response. Raises `ValueError` if there can be no verdict."""
    request, saved = exchange.request, exchange.response
    if request:
        is_as_saved = (overrides.dialect, overrides.body, overrides.whole) == (None, None, None)
        if is_as_saved and isinstance(spec := classify_saved_request(request, saved), CallSpec):
            spec = replace(spec, base_url=overrides.base_url or spec.base_url)
            contracts = assume_contracts(spec) if overrides.contract else ()
            return validate_by_spec(spec, saved, contracts, overrides.policy)
        if overrides.dialect is None and (found := request.find_dialect()):
            overrides = replace(overrides, dialect=found.name)
        if overrides.body is None:
            overrides = replace(overrides, body=request.parse_body())
    if overrides.contract and not (overrides.body and overrides.base_url):
        raise ValueError("--contract needs --request and --base-url: they name the route")
    dialect = find_dialect(overrides.dialect or DEFAULT)
    verdict = validate_as_dialect(dialect, saved, overrides)
    check_is_model_response(saved, verdict)
    if has_output(verdict):
        return verdict
    # A rejection for being another API's response is true, but naming that API helps more.
    for other in all_dialects():
        if other is not dialect and has_output(validate_as_dialect(other, saved, overrides)):
            name = other.name
            raise ValueError(f"this seems to be in the {name} dialect; give --dialect {name}")
    return verdict
