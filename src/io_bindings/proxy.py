"""The guard as a reverse proxy, for agents in any language: an ASGI application.

It holds no key and no rule of its own. A model call goes through the relay that the guard uses,
and every other request passes unchanged. No request can reach a host that is not an upstream.
"""

import encodings.idna  # noqa: F401 - see `all_dialects` below
import os
import ssl
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import fields, replace
from functools import partial
from typing import Any

import anyio
import anyio.to_thread

from sse_machine import Limits, Policy, RouteContract, Timeouts
from sse_machine._classifier.unvalidated import UnvalidatedRule
from sse_machine._dialects import all_dialects
from sse_machine._proxy.admission import Capacity
from sse_machine._proxy.upstreams import Upstreams
from sse_machine._transport.commands import NEVER
from sse_machine._transport.runtime import Runtime
from sse_machine._types.limits import DEFAULT_LIMITS, DEFAULT_POLICY, DEFAULT_TIMEOUTS
from sse_machine._types.options import CallOptions, HoldOption, Unjudged

from ._net.lookups import Lookups
from ._options import (
    check_ledger,
    check_ssl_context,
    jitter,
    open_capture_directory,
    resolve_proxies,
    warn_if_observing,
)
from ._proxy.caller import Caller, ClientDisconnected, Message, Receive, Send, http_date
from ._proxy.dispatch import Dispatcher, UpstreamRules
from ._proxy.metrics import Metrics
from ._proxy.socket_client import SocketClient
from ._proxy.status import Status
from ._proxy.unvalidated import warn_of_unvalidated
from ._records.ledger import Ledger, get_store
from ._records.recorder import Recording
from ._records.telemetry import flush_telemetry
from ._settings import create_contract_source

__all__ = ["Proxy"]

_REAP_INTERVAL_SECONDS = 5.0


class Proxy:
    """An ASGI application, on asyncio or trio, that guards the model calls which pass through it.

    `upstream` is a URL to which each request's path is appended, or a mapping of names to URLs,
    each served under `/NAME`. In place of its URL a name may have a mapping, with `url` and its own
    `retries`, `correct`, `hold`, `observe`, `unjudged`, `policy`, `limits` or `timeouts`.

    `retries`, `correct`, `hold`, `observe` and `unjudged` are as in `guard`. Beyond `max_calls`
    model calls at a time, a client gets a 503. The other options are as in `Client`. The ledger
    stays the caller's to close.

    `websocket` says whether Responses over WebSocket is served, or refused with a 426, on which
    Codex uses HTTP. Nothing is retried on a socket, so by default an upstream with `retries`
    refuses it.
    """

    def __init__(
        self,
        upstream: str | Mapping[str, str | Mapping[str, Any]],
        *,
        retries: int = 0,
        correct: bool = False,
        continue_text: bool = False,
        hold: HoldOption = "tools",
        unjudged: Unjudged = "auto",
        observe: bool = False,
        record_rejected: str | os.PathLike[str] | None = None,
        max_calls: int | None = None,
        websocket: bool | None = None,
        contracts: Iterable[RouteContract] | None = None,
        policy: Policy = DEFAULT_POLICY,
        limits: Limits = DEFAULT_LIMITS,
        timeouts: Timeouts = DEFAULT_TIMEOUTS,
        ledger: Ledger | None = None,
        ssl_context: ssl.SSLContext | None = None,
        proxy: str | None = None,
        http2: bool = True,
    ) -> None:
        check_ssl_context(ssl_context)
        check_ledger(ledger)
        if max_calls is not None and (type(max_calls) is not int or max_calls < 1):
            raise ValueError(f"max_calls must be a positive int, got {max_calls!r}")
        if not isinstance(websocket, bool | None):
            raise TypeError(f"websocket must be True, False or None, got {websocket!r}")
        defaults = CallOptions(
            policy=policy,
            limits=limits,
            timeouts=timeouts,
            retries=retries,
            correct=correct,
            continue_text=continue_text,
            hold=hold,
            observe=observe,
            unjudged=unjudged,
        )
        urls, options = _parse_upstreams(upstream, defaults)
        upstreams, proxies = Upstreams(urls), resolve_proxies(proxy)
        for base in upstreams.bases:
            proxies.choose(base.origin)  # raises now for a bad forward proxy, not at each request
        recording = Recording(ledger=ledger, rejected=open_capture_directory(record_rejected))
        runtime = Runtime(
            clock=time.monotonic,
            http_date=http_date,
            jitter=jitter,
            proxies=proxies,
            http2=http2,
            same_origin=True,
            records_rejected=recording.rejected is not None,
        )
        all_dialects()  # loaded now, since an import fails once the descriptors have run out
        metrics = Metrics()
        rules = {
            name: _build_rules(name, each, recording, metrics, websocket)
            for name, each in options.items()
        }
        # A load balancer must not remove a proxy that only observes when its ledger fails.
        enforces = not all(each.options.observe for each in rules.values())
        self._ledger = ledger
        self._dispatcher = Dispatcher(
            upstreams=upstreams,
            rules=rules,
            runtime=runtime,
            contracts=create_contract_source(contracts),
            lookups=Lookups(ssl_context),
            metrics=metrics,
            status=Status(metrics, ledger if enforces else None),
            calls=Capacity(max_calls or NEVER),
        )

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._run_lifespan(receive, send)
            return
        caller = (Caller if scope["type"] == "http" else SocketClient)(scope, receive, send)
        with suppress(ClientDisconnected):
            await self._dispatcher.serve(scope, caller)

    async def drain(self, seconds: float = 30) -> None:
        """Stop being ready, refuse new requests, and return when those in progress have ended.
        Any that remain after `seconds` are aborted."""
        await self._dispatcher.status.drain(seconds)

    async def _run_lifespan(self, receive: Receive, send: Send) -> None:
        await receive()
        await send({"type": "lifespan.startup.complete"})
        async with anyio.create_task_group() as group:
            group.start_soon(self._reap_idle_connections)
            await receive()
            group.cancel_scope.cancel()
        self._dispatcher.pool.close()
        await anyio.to_thread.run_sync(self._flush)
        await send({"type": "lifespan.shutdown.complete"})

    async def _reap_idle_connections(self) -> None:
        while True:
            await anyio.sleep(_REAP_INTERVAL_SECONDS)
            self._dispatcher.pool.reap(anyio.current_time())

    def _flush(self) -> None:
        flush_telemetry()
        if self._ledger:
            get_store(self._ledger).flush()


def _parse_upstreams(upstream: Any, defaults: CallOptions) -> tuple[Any, dict[str, CallOptions]]:
    """Return the URLs, and the options of each upstream by its name."""
    if not isinstance(upstream, Mapping):
        return upstream, {"": defaults}
    urls, options, names = {}, {}, [each.name for each in fields(CallOptions)]
    for name, given in upstream.items():
        overrides = dict(given) if isinstance(given, Mapping) else {"url": given}
        if "url" not in overrides or overrides.keys() - {"url", *names}:
            raise ValueError(f"an upstream needs url, and may have only: {', '.join(names)}")
        urls[name] = overrides.pop("url")
        options[name] = replace(defaults, **overrides)
    return urls, options


def _build_rules(
    name: str, options: CallOptions, recording: Recording, metrics: Metrics, websocket: bool | None
) -> UpstreamRules:
    warn_if_observing(options, f"the upstream {name}" if name else "its upstream")
    metrics.observing.labels(name).set(observe := options.observe)
    metrics.in_flight.labels(name)  # so that a scrape has the series before the first call
    count = partial(metrics.count_attempt, name)
    return UpstreamRules(
        options=options.apply_observe(),
        unvalidated=UnvalidatedRule(options.unjudged, warn_of_unvalidated, observe=observe),
        recording=replace(recording, upstream=name or None, observe=observe, on_attempt=count),
        accepts_websocket=not options.apply_observe().retries if websocket is None else websocket,
    )
