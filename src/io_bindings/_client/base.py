"""What the two clients share: their options, and how a call is made from them.

A caller's mistake raises here, before any byte is sent. The client's key and headers go only to
its own origin.
"""

import ssl
from collections.abc import Iterable, Mapping
from email.utils import formatdate
from typing import Any

from sse_machine import Limits, Policy, RouteContract, Timeouts
from sse_machine._http.headers import Headers, as_pairs, overlay
from sse_machine._http.url import parse_url
from sse_machine._request import Parts, RequestBuilder
from sse_machine._transport.runtime import Runtime
from sse_machine._types.limits import DEFAULT_LIMITS, DEFAULT_POLICY, DEFAULT_TIMEOUTS
from sse_machine._types.options import CallOptions

from .._net.lookups import Lookups
from .._net.network import Network
from .._net.pool import Pool
from .._net.waiters import Waiter
from .._options import (
    check_ledger,
    check_ssl_context,
    jitter,
    open_capture_directory,
    resolve_proxies,
)
from .._records.ledger import Ledger
from .._records.recorder import CallRecorder, Recording
from .._settings import create_contract_source
from .call import RunningCall
from .capture import CaptureFile, StrPath


class BaseClient:
    def __init__(
        self,
        base_url: str,
        *,
        api_key: str | None = None,
        dialect: str = "chat",
        headers: Headers = (),
        contracts: Iterable[RouteContract] | None = None,
        policy: Policy = DEFAULT_POLICY,
        limits: Limits = DEFAULT_LIMITS,
        timeouts: Timeouts = DEFAULT_TIMEOUTS,
        ssl_context: ssl.SSLContext | None = None,
        proxy: str | None = None,
        http2: bool = True,
        ledger: Ledger | None = None,
        retries: int = 0,
        correct: bool = False,
        continue_text: bool = False,
        record_rejected: StrPath | None = None,
        model: str | None = None,
        platform: str | None = None,
    ) -> None:
        """`contracts=None` means the system file's. `proxy=None` means the environment's, and
        `proxy=""` means none. `retries` is how many more attempts a call may make after a
        retryable failure, and with `correct` they describe a model error to the model. `model` and
        `platform` are those of `Request`. Each rejected attempt is saved in the directory
        `record_rejected`.

        A bad URL, header or key raises `ValueError`, and an option of the wrong type `TypeError`.
        """
        self._options = CallOptions(
            policy=policy,
            limits=limits,
            timeouts=timeouts,
            retries=retries,
            correct=correct,
            continue_text=continue_text,
        )
        check_ledger(ledger)
        self._origin = parse_url(base_url).origin
        if self._origin.scheme == "https":
            check_ssl_context(ssl_context)
        self._base_url = base_url
        self._api_key = api_key
        self._dialect = dialect
        self._headers = as_pairs(headers)
        self._model = model
        self._platform = platform
        self._builder = self._create_builder(None, ())
        # This checks the options above. Each call may name its own model, so any name will do.
        self._build_request({}, None, (), "model" if model is None else model, True)
        self._contracts = create_contract_source(contracts)
        self._proxies = resolve_proxies(proxy)
        self._http2 = http2
        self._recording = Recording(ledger=ledger, rejected=open_capture_directory(record_rejected))
        self._pool = Pool()
        self._lookups = Lookups(ssl_context)

    def _build_request(
        self,
        body: Mapping[str, Any],
        base_url: str | None,
        headers: Headers,
        model: str | None,
        streamed: bool,
    ) -> Parts:
        builder = self._builder
        if base_url is not None or headers != ():
            builder = self._create_builder(base_url, headers)
        request = builder.build(body, self._model if model is None else model, bool(streamed))
        if body.get("n") not in (None, 1) or request.spec.many_choices:
            raise ValueError("n must be 1, as must any count of candidates: only one is validated")
        return request

    def _create_builder(self, base_url: str | None, headers: Headers) -> RequestBuilder:
        is_same_origin = base_url is None or parse_url(base_url).origin == self._origin
        return RequestBuilder(
            self._base_url if base_url is None else base_url,
            self._dialect,
            self._api_key if is_same_origin else None,
            overlay(self._headers if is_same_origin else (), as_pairs(headers)),
            self._platform,
        )

    def _create_call(
        self,
        request: Parts,
        run_id: str | None,
        record: StrPath | None,
        waiter: Waiter,
        **overrides: Any,
    ) -> RunningCall:
        if self._pool.closed:
            raise RuntimeError("the client is closed")
        runtime = Runtime(
            clock=waiter.clock,
            http_date=lambda: formatdate(usegmt=True),
            contracts=self._contracts(),
            proxies=self._proxies,
            http2=self._http2,
            records_rejected=self._recording.rejected is not None,
            jitter=jitter,
            **overrides,
        )
        network = Network(self._pool, self._lookups, waiter)
        recorder = CallRecorder(request.spec, self._recording, run_id)
        capture = None if record is None else CaptureFile(record, self._options.retries > 0)
        return RunningCall(request, self._options, runtime, network, recorder, capture)
