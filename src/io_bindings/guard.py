"""Validates model responses beneath the SDKs that a program already uses.

`install` guards every HTTP client in the process, and `guard` guards one. Either way an SDK gets a
model's tool calls only when the response is proven complete, and other traffic is untouched.
"""

import inspect
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, Concatenate

from ._guard.options import GuardOptions
from ._guard.override import apply_override
from ._guard.process import Installed, install_options
from ._guard.unguarded import Unguarded
lazy from ._guard import botocore_adapter, httpx_hooks
lazy from ._guard.request_filter import RequestFilter

__all__ = ["Installed", "Unguarded", "guard", "install", "override_options"]


class _TakesOptions[**Options]:
    """Gives a function's `**options` the fields of a dataclass, for type checkers and `help`."""

    def __init__(self, options: Callable[Options, object]) -> None:
        self._parameters = inspect.signature(options).parameters.values()

    def with_options_only[Result](
        self, function: Callable[..., Result]
    ) -> Callable[Options, Result]:
        return self._set_signature(function)  # type: ignore[no-any-return]

    def after_client[Client](
        self, function: Callable[..., Any]
    ) -> Callable[Concatenate[Client, Options], Client]:
        return self._set_signature(function)  # type: ignore[no-any-return]

    def _set_signature(self, function: Any) -> Any:
        signature = inspect.signature(function)
        *own, _ = signature.parameters.values()
        function.__signature__ = signature.replace(parameters=[*own, *self._parameters])
        return function


_takes_options = _TakesOptions(GuardOptions)


@_takes_options.after_client
def guard[Client](http_client: Client, **options: Any) -> Client:
    """Validate every model call of an httpx2, httpx or botocore client, and return that client.

    Text is forwarded at once, unless `hold="all"`. Tool calls are buffered until the verdict;
    unless it is ok, reading raises `StreamRejected` and none is delivered. With `native_errors`
    that is also the calling SDK's own error. Other requests, and error statuses, pass untouched.

    `retries` retries after a retryable verdict, as long as nothing has been forwarded. With
    `continue_text`, it also has the model continue text that was forwarded, and with `correct` it
    reports a model error to the model. `on_verdict` gets each attempt's verdict, and `on_event`
    each delta as it comes. `timeouts` are checked whenever bytes arrive.
    `unjudged` says what to do about a request that could bring tool calls and cannot be validated:
    by default it raises `Unguarded` if the request offers tools or hides them, and otherwise warns.
    A request whose URL, without its query, matches a shell-style pattern in `skip` is ignored.

    `contracts=None` means those of the system's settings. With a `ledger`, a request of a stopped
    run raises `RunStopped` and is not sent; `run_id` may be a function, called for each request.
    Each rejected attempt is saved in the directory `record_rejected`. With `observe`, responses are
    validated and recorded but forwarded unchanged, so that nothing is protected.

    A client can be guarded once: a second time raises `ValueError`.
    """
    request_filter = RequestFilter(GuardOptions(**options), sees_all=False)
    if library := httpx_hooks.find_library(http_client):
        httpx_hooks.attach(http_client, library, request_filter)
    elif session := botocore_adapter.find_session(http_client):
        botocore_adapter.attach(session, request_filter)
    else:
        raise TypeError(
            "guard takes a Client or an AsyncClient of httpx2 or httpx, or a botocore client"
        )
    return http_client


@_takes_options.with_options_only
def install(**options: Any) -> Installed:
    """Guard every client of httpx2, httpx, aiohttp, requests, urllib3, urllib, botocore and DSPy.

    That covers the clients that exist and those to come, in every thread, whether their library
    is imported before or after. It also covers each `multiprocessing` child that starts later.
    The options are those of `guard`, and a client's own `guard` wins.
    If this is called again, the latest options are in force until they are uninstalled.
    """
    return install_options(GuardOptions(**options))


@_takes_options.with_options_only
def override_options(**options: Any) -> AbstractContextManager[None]:
    """Change some of the guard's options for requests that the current task or thread sends within
    a `with` block. It guards nothing by itself."""
    return apply_override(options)
