"""Validates saved responses. One whose request is known gets the guard's verdict.

What a file has lost, or holds in a form that we cannot read, gives `CannotValidate` and no verdict.
"""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from .._classifier.requests import (
    CANNOT_VALIDATE,
    UPGRADE,
    RequestKind,
    classify_request,
    classify_sent_request,
)
from .._dialects.dialect import Dialect
from .._downstream.client_traits import ClientTraits
from .._downstream.response_filter import ResponseFilter
from .._http.body import Body
from .._http.decompression import OBJECT_START
from .._http.head import encodings, first_header, is_success
from .._response.machine import StreamMachine
from .._response.sniffer import ResponseSniffer
from .._types.enums import Failure, State
from .._types.limits import DEFAULT_LIMITS, Policy
from .._types.options import CallOptions
from .._types.spec import CallSpec
from .._validator.contract import RouteContract
from .._validator.verdict import Verdict
from .exchange import UNKNOWN_ROUTE, SavedRequest, SavedResponse

_SNIFF_BYTES = 64 * 1024
_EVENT_START = re.compile(rb"\s*(?:data|event|id|retry|):")
_SWITCHING_PROTOCOLS = 101


class CannotValidate(ValueError):
    """The file does not allow a verdict."""


class NotModelResponse(CannotValidate):
    """The file's content is not a model response."""


@dataclass(frozen=True)
class ReplayOptions:
    """The user's options, which supply or override what the file records."""

    policy: Policy
    contract: bool = False  # validate as if the route had one
    dialect: str | None = None
    body: dict[str, Any] | None = None
    base_url: str | None = None
    whole: bool | None = None


def assume_contracts(spec: CallSpec) -> tuple[RouteContract, ...]:
    return (RouteContract.for_route(spec.model or "", spec.base_url),)


def validate_entry(
    request: SavedRequest, saved: SavedResponse, overrides: ReplayOptions
) -> Verdict:
    head = saved.head
    if head and 300 <= head.status < 400 and first_header(head, "location"):
        raise NotModelResponse  # the request that followed the redirect has an entry of its own
    kind = classify_saved_request(request, saved)
    if isinstance(kind, CallSpec):
        contracts: tuple[RouteContract, ...] = ()
        with suppress(ValueError):  # not every route in the file can have one
            contracts = assume_contracts(kind) if overrides.contract else ()
        return validate_by_spec(kind, saved, contracts, overrides.policy)
    if not kind.is_unvalidated:
        raise NotModelResponse
    if request.method != "POST" or not (dialect := request.find_dialect()):
        raise CannotValidate(CANNOT_VALIDATE)
    # Without the request's body, only the response shows that the path is a model's.
    verdict = validate_as_dialect(dialect, saved, ReplayOptions(overrides.policy))
    if is_success(head) and not (
        has_output(verdict) or verdict.provider_error or is_model_response(saved)
    ):
        raise NotModelResponse
    return verdict


def classify_saved_request(request: SavedRequest, saved: SavedResponse) -> CallSpec | RequestKind:
    parts = request.parts
    is_upgrade = saved.head is not None and saved.head.status == _SWITCHING_PROTOCOLS
    target = UPGRADE if is_upgrade else request.method, request.origin, parts.path, parts.query
    if not request.body:
        return classify_request(*target, None if request.method == "POST" else b"")
    is_decompressed = OBJECT_START.match(request.body)  # by the recorder, which leaves the header
    encoding = "" if is_decompressed else dict(request.headers).get("content-encoding", "")
    return classify_sent_request(*target, request.body, encoding)


def validate_by_spec(
    spec: CallSpec, saved: SavedResponse, contracts: Iterable[RouteContract], policy: Policy
) -> Verdict:
    _check_readable(saved)
    assert saved.head
    machine = StreamMachine(spec, contracts=contracts, policy=policy)
    response = ResponseFilter(machine, spec, CallOptions(policy=policy), "tools", ClientTraits())
    response.buffer.start_forwarding()
    response.begin(saved.head)
    for read in saved.iter_chunks():
        machine.feed(read)
        response.take_output()
    if saved.is_truncated:
        machine.fail(Failure.READ_ERROR)
    else:
        response.end(is_proven=saved.has_framing)
    if response.is_non_model:
        raise NotModelResponse
    assert response.verdict
    return _check_data_loss(response.verdict, saved)


def validate_as_dialect(
    dialect: Dialect, saved: SavedResponse, overrides: ReplayOptions
) -> Verdict:
    """For a request that is known in part at most. A bare body has no content type to name its
    framing, so each is tried."""
    _check_readable(saved)
    body, requests = overrides.body, dialect.requests
    if overrides.whole is not None:
        streamed = not overrides.whole
    else:  # a request with `"stream": true` requires a streaming response
        streamed = bool(body and body.get("stream") is True) or not saved.is_document(dialect)
    route = overrides.base_url or UNKNOWN_ROUTE
    spec = requests.describe(dialect.name, route, body or {}, None, streamed)
    contracts, verdicts = assume_contracts(spec) if overrides.contract else (), []
    for framing in dialect.framings:
        known = None if body is None else spec
        machine = StreamMachine(
            known, dialect=dialect.name, contracts=contracts, policy=overrides.policy
        )
        machine.expect(framing.media_type if streamed else "", streamed)
        verdicts.append(_feed_machine(machine, saved))
    verdict = next(filter(has_output, verdicts), verdicts[0])
    may_be_stream = overrides.whole is None and (body or {}).get("stream") is not False
    is_one_line = not streamed and dialect.framings[0].starts_like_document
    if may_be_stream and is_one_line and verdict.state is State.UNCONFIRMED:
        # It has no terminal field, so it is a stream that was truncated after its first line.
        return validate_as_dialect(dialect, saved, replace(overrides, whole=False))
    return _check_data_loss(verdict, saved)


def _feed_machine(machine: StreamMachine, saved: SavedResponse) -> Verdict:
    if saved.head:
        machine.begin(saved.head)
    for read in saved.iter_chunks():
        machine.feed(read)
    if saved.is_truncated:
        machine.fail(Failure.READ_ERROR)
    elif saved.has_framing:
        machine.end()
    else:
        machine.end_of_file()
    assert machine.verdict
    return machine.verdict


def _check_readable(saved: SavedResponse) -> None:
    head = saved.head
    if saved.loss and not head:
        raise CannotValidate(saved.loss)
    if head and is_success(head) and not Body(head, 0).readable:
        raise CannotValidate(
            f"the response's body is compressed with {', '.join(encodings(head))}; save it "
            "decompressed: with curl's --compressed, vcrpy's decode_compressed_response, or as HAR"
        )


def _check_data_loss(verdict: Verdict, saved: SavedResponse) -> Verdict:
    """A proven completion or an error status is valid even if the file lost later bytes."""
    if saved.loss and is_success(saved.head) and not verdict.completion_basis:
        raise CannotValidate(saved.loss)
    return verdict


def has_output(verdict: Verdict) -> bool:
    observation = verdict.observation
    return bool(
        verdict.text or verdict.thinking or observation.tool_call_count or observation.finish_count
    )


def check_is_model_response(saved: SavedResponse, verdict: Verdict) -> None:
    """Raise `NotModelResponse` for a bare body or a JSON array that did not come from a model."""
    # Some APIs can send a valid stream as one JSON array, which we do not read.
    is_array = is_success(saved.head) and saved.body.lstrip().startswith(b"[")
    if (is_array or not saved.head) and not (verdict.provider_error or is_model_response(saved)):
        raise NotModelResponse


def is_model_response(saved: SavedResponse) -> bool:
    """Sniff whether a body is a model response, valid or malformed."""
    prefix = saved.body[:_SNIFF_BYTES].lstrip()
    if prefix.startswith(b"\0\0"):  # the length of a binary frame
        return True
    is_sse = _EVENT_START.match(prefix) is not None
    if not (is_sse or prefix.startswith(b"{")):
        return False
    sniffer = ResponseSniffer(DEFAULT_LIMITS, may_be_empty=False)
    for read in saved.iter_chunks():
        if sniffer.feed(read):
            break
        sniffer.take_forwarded()
    else:
        sniffer.end()
    # A stream may start with a keep-alive. JSON lines that start with anything else are a log.
    return sniffer.is_model and (is_sse or not sniffer.has_non_model_output)
