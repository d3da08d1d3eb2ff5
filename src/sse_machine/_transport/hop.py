"""One request and its response. A call is one hop, or several if it is redirected.

A redirect's own response never reaches the receiver, so the receiver sees exactly one response.
"""

from collections.abc import Callable
from typing import Any
from urllib.parse import urljoin

from .._http.head import ResponseHead, encodings, first_header
from .._http.outgoing import Outgoing
from .._http.url import parse_url
from .._wire.connection import NULL_RECEIVER, Receiver
from .pacing import Pacer
from .runtime import Runtime


class Hop:
    """The receiver that a connection drives. It intercepts only the head, and forwards the rest to
    `receiver`."""

    def __init__(
        self, request: Outgoing, receiver: Receiver, runtime: Runtime, redirect_count: int
    ) -> None:
        self.request = request
        self.proxy = runtime.proxies.choose(request.url.origin)
        self.pool_key = (request.url.origin, self.proxy)
        self.redirect_count = redirect_count
        self.response_head: ResponseHead | None = None
        self.redirect: Outgoing | None = None
        self.pacer: Pacer | None = None  # for a compressed body
        self._receiver = receiver
        self._runtime = runtime
        # Bound here and not wrapped, because `feed` is called for every read.
        self.feed: Callable[..., list[Any]] = receiver.feed
        self.end: Callable[..., list[Any]] = receiver.end
        self.fail: Callable[..., list[Any]] = receiver.fail

    @property
    def sent(self) -> Outgoing:
        """An https request is tunneled unchanged. An http request is addressed to the proxy."""
        is_forwarded = self.request.url.origin.scheme == "http"
        return (
            self.request.for_forward_proxy(self.proxy)
            if self.proxy and is_forwarded
            else self.request
        )

    def begin(self, head: ResponseHead) -> list[Any]:
        self.response_head, self.redirect = head, self._build_redirect(head)
        if self.redirect:
            self.feed = self.end = self.fail = NULL_RECEIVER.feed
            return []
        if encodings(head):
            pacer = self.pacer = Pacer(self._receiver, self._runtime.clock)
            self.feed, self.end, self.fail = pacer.feed, pacer.end, pacer.fail
        # A date in `retry-after` counts from the `date` header, since the machine has no clock.
        lacks_date = first_header(head, "retry-after") and not first_header(head, "date")
        if lacks_date or self.redirect_count:
            date = (("date", self._runtime.http_date()),) if lacks_date else ()
            headers, is_redirected = (*date, *head.headers), self.redirect_count > 0
            head = ResponseHead(head.status, head.http_version, headers, redirected=is_redirected)
        return self._receiver.begin(head)

    def _build_redirect(self, head: ResponseHead) -> Outgoing | None:
        """Only 307 and 308 keep the method and the body."""
        url = self.request.url
        if (
            head.status not in (307, 308)
            or not (location := first_header(head, "location"))
            or self.redirect_count >= self._runtime.max_redirects
        ):
            return None
        try:
            target = parse_url(urljoin(url.absolute, location))
            self._runtime.proxies.choose(target.origin)
        except ValueError:
            return None
        is_downgrade = (url.origin.scheme, target.origin.scheme) == ("https", "http")
        is_cross_origin_blocked = self._runtime.same_origin and target.origin != url.origin
        return (
            None if is_downgrade or is_cross_origin_blocked else self.request.redirected_to(target)
        )
