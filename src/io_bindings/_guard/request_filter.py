"""Classifies each request that a library is about to send, and sends it validated or untouched.

One request can meet the guard twice: under a client's own guard and then under `install`, or in
httpx and then in the aiohttp beneath it. The first claims it, so nothing is validated twice.
"""

import threading
import time
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from msgspec import structs

from sse_machine import Verdict
from sse_machine._classifier.causes import describe_cause
from sse_machine._classifier.requests import (
    RequestKind,
    classify_by_response,
    classify_oversized_request,
    classify_request,
    classify_sent_request,
    classify_without_validation,
    may_be_json,
    should_read_body,
)
from sse_machine._classifier.unvalidated import Refused, SkipList, UnvalidatedRule
from sse_machine._transport.runtime import Runtime
from sse_machine._types.spec import CallSpec
lazy from sse_machine._socket.call import CallSetup
lazy from sse_machine._socket.connection import SocketConnection
lazy from sse_machine._socket.requests import SocketRequest, find_base_url

from .._options import jitter, open_capture_directory, warn_if_observing
from .._records.recorder import CallRecorder, Recording
from .._settings import create_contract_source
from .adapter import Adapter, LibraryRequest
from .body import AsyncBody, SyncBody
from .call import GuardedCall
from .claims import Claim, get_live_claim
from .options import GuardOptions, VerdictCallback, copy_iterable
from .override import current_override
from .unguarded import Unguarded
from .uploads import UploadRecorder
lazy from .._records.refusals import record_on_socket

clock = time.monotonic


class _Settings:
    """What follows from one set of options."""

    def __init__(
        self,
        options: GuardOptions,
        report_verdict: Callable[[VerdictCallback, Verdict], None],
        scope: str,
    ) -> None:
        on_verdict = partial(report_verdict, options.on_verdict)
        warn_if_observing(options, scope)
        self.options = replace(options, on_verdict=on_verdict).apply_observe()
        self.skip = SkipList(options.skip)
        self.unjudged = UnvalidatedRule(options.unjudged, _warn_unguarded, observe=options.observe)
        rejected = open_capture_directory(options.record_rejected)
        self.recording = Recording(
            ledger=options.ledger, rejected=rejected, observe=options.observe
        )
        self._get_contracts = create_contract_source(options.contracts)
        self._runtime = Runtime(
            clock=clock,
            jitter=jitter,
            contracts=self._get_contracts(),
            records_rejected=rejected is not None,
        )

    def get_runtime(self) -> Runtime:
        if (contracts := self._get_contracts()) is not self._runtime.contracts:
            self._runtime = structs.replace(self._runtime, contracts=contracts)
        return self._runtime


class RequestFilter:
    """`sees_all` says that it sits under the whole process, and not under one SDK's client."""

    def __init__(self, options: GuardOptions, *, sees_all: bool) -> None:
        self.validated_count = 0
        self._count_lock = threading.RLock()  # a finalizer may end a call at any point
        self._sees_all = sees_all
        skip, contracts = copy_iterable(options.skip), copy_iterable(options.contracts)
        self._options = replace(options, skip=skip, contracts=contracts)
        scope = "this process" if sees_all else "this client"
        self._settings = _Settings(self._options, self._report_verdict, scope)

    def _get_settings(self) -> _Settings:
        if (override := current_override.get()) is None:
            return self._settings
        if self not in override.settings_cache:
            options = replace(self._options, **override.values)
            override.settings_cache[self] = _Settings(options, self._report_verdict, "this block")
        settings: _Settings = override.settings_cache[self]
        return settings

    def send(self, adapter: Adapter) -> Any:
        claim, settings = get_live_claim(), self._get_settings()
        if (claim and claim.skips(adapter)) or settings.skip.fits(adapter.origin, adapter.path):
            return Claim(self, adapter, is_skipped=True).send()
        adapter.load_body()
        if claim and claim.covers(adapter):
            return adapter.send()
        kind = self._admit(adapter, settings)
        if isinstance(kind, GuardedCall):
            return SyncBody(kind, adapter, Claim(self, adapter, is_validated=True)).open()
        upload = _record_upload(adapter)
        response = Claim(self, adapter).send()
        try:
            self._check_response(kind, adapter, upload, response)
        except BaseException:
            adapter.close(response)
            raise
        return response

    async def send_async(self, adapter: Adapter) -> Any:
        claim, settings = get_live_claim(), self._get_settings()
        if (claim and claim.skips(adapter)) or settings.skip.fits(adapter.origin, adapter.path):
            return await Claim(self, adapter, is_skipped=True).send_async()
        await adapter.load_body()
        if claim and claim.covers(adapter):
            return await adapter.send()
        kind = self._admit(adapter, settings)
        if isinstance(kind, GuardedCall):
            return await AsyncBody(kind, adapter, Claim(self, adapter, is_validated=True)).open()
        upload = _record_upload(adapter)
        response = await Claim(self, adapter).send_async()
        try:
            self._check_response(kind, adapter, upload, response)
        except BaseException:
            await adapter.close(response)
            raise
        return response

    def check_request(self, request: LibraryRequest, library: str) -> None:
        """`check`, for a request whose response the guard will not see."""
        claim, skip = get_live_claim(), self._get_settings().skip
        if not ((claim and claim.skips(request)) or skip.fits(request.origin, request.path)):
            request.load_body()
            if not (claim and claim.covers(request)):
                self._check_unread(_classify(request), request, library)

    def open_socket(self, origin: str, path: str, query: str) -> SocketConnection | None:
        """Return `None` unless this is a Responses socket. An SDK may reuse it outside a block of
        `override_options`, so only the filter's own `skip` leaves it alone."""

        def set_up_call(request: SocketRequest) -> CallSetup | None:
            settings = self._get_settings()
            if not request.can_validate or settings.skip.fits(origin, path):
                self.check(RequestKind.UNJUDGED_TOOLS, origin, path)
                return None
            options = settings.options
            run_id = options.run_id() if callable(options.run_id) else options.run_id
            recorder = CallRecorder(request.spec, settings.recording, run_id, options.on_verdict)
            record = partial(record_on_socket, recorder, clock)
            return CallSetup(options, settings.get_runtime(), record, options.on_event)

        base_url = find_base_url(origin, path, query)
        if base_url is None or self._settings.skip.fits(origin, path):
            return None
        return SocketConnection(base_url, self._get_settings().options, clock, set_up_call)

    def check(self, kind: RequestKind, origin: str, path: str, library: str = "") -> None:
        """Apply the `unjudged` option, unless the request is skipped. `library` names the sender,
        if that is why the request cannot be validated."""
        try:
            if kind.is_unvalidated and not self._get_settings().skip.fits(origin, path):
                self._get_settings().unjudged.apply(kind, origin, path, library=library)
        except Refused as refused:
            text = f"a request to {refused} was refused: {describe_cause(str(refused), library)}"
            hint = f'skip=["{refused}"] lets it pass unguarded'
            raise Unguarded(f"{text}; {hint}") from None

    def _admit(self, adapter: Adapter, settings: _Settings) -> GuardedCall | RequestKind:
        kind = _classify(adapter)
        if isinstance(kind, CallSpec) and adapter.can_validate:
            adapter.prepare(kind)
            runtime = settings.get_runtime()
            return GuardedCall(kind, settings.options, runtime, settings.recording, adapter)
        return self._check_unread(kind, adapter, "this version of its HTTP library")

    def _check_unread(
        self, found: CallSpec | RequestKind, request: LibraryRequest, library: str
    ) -> RequestKind:
        kind = classify_without_validation(found)
        self.check(
            kind, request.origin, request.path, library if isinstance(found, CallSpec) else ""
        )
        return kind

    def _report_verdict(self, on_verdict: VerdictCallback, verdict: Verdict) -> None:
        with self._count_lock:
            self.validated_count += 1
        if on_verdict:
            on_verdict(verdict)

    def _check_response(
        self, kind: RequestKind, adapter: Adapter, upload: UploadRecorder | None, response: Any
    ) -> None:
        if upload and upload.content:
            kind = self._check_unread(_classify_upload(adapter, upload), adapter, "")
        # A process follows many event streams that no model writes, and it opens those with GET.
        if kind is RequestKind.UNKNOWN and (adapter.method == "POST" or not self._sees_all):
            self.check(
                classify_by_response(adapter.content_type(response)), adapter.origin, adapter.path
            )


def _record_upload(adapter: Adapter) -> UploadRecorder | None:
    """A body that was not buffered is classified once it is sent, before its response is read."""
    if adapter.body or not should_read_body(adapter.method, adapter.path, adapter.query):
        return None
    if not may_be_json(adapter.request_header("content-type"), "", b""):
        return None
    adapter.record_upload(recorder := UploadRecorder(adapter))
    return recorder


def _classify_upload(adapter: Adapter, upload: UploadRecorder) -> CallSpec | RequestKind:
    target = adapter.origin, adapter.path, adapter.query
    content, upload.content = upload.content, bytearray()  # the response refers to `upload`
    upload.end()
    if upload.is_oversized:
        return classify_oversized_request(*target)
    coding = adapter.request_header("content-encoding")
    return classify_sent_request("POST", *target, bytes(content), coding)


def _classify(adapter: LibraryRequest) -> CallSpec | RequestKind:
    target = adapter.method, adapter.origin, adapter.path, adapter.query
    if isinstance(body := adapter.body, bytes) and body:
        return classify_sent_request(*target, body, adapter.request_header("content-encoding"))
    return classify_request(*target, body)


def _warn_unguarded(address: str, library: str) -> None:
    text = f"a request is passing unguarded to {address}: {describe_cause(address, library)}"
    hint = f'skip=["{address}"] accepts that, and unjudged="refuse" stops it'
    warnings.warn(f"{text}; {hint}", RuntimeWarning, stacklevel=2)
