"""A request as HTTP sees it. It knows nothing about models, and its `repr` shows no secret."""

from copy import replace

from msgspec import Struct

from .headers import HeaderPairs, overlay
from .url import Url


class Outgoing(Struct, frozen=True):
    """`headers` leaves out `host` and `content-length`, which the connection adds."""

    url: Url
    headers: HeaderPairs
    content: bytes
    # What may still be sent after a redirect to another origin. Any other may be a credential.
    cross_origin_headers: HeaderPairs = ()
    is_for_proxy: bool = False
    method: str = "POST"  # or GET, by which the proxy retrieves a stored response

    def __repr__(self) -> str:
        return f"<Outgoing {self.method}>"

    @property
    def target(self) -> str:
        """A forward proxy needs the whole URL in the request line."""
        return self.url.absolute if self.is_for_proxy else self.url.target

    @property
    def length_header(self) -> HeaderPairs:
        has_body = self.content or self.method != "GET"
        return (("content-length", str(len(self.content))),) if has_body else ()

    def redirected_to(self, url: Url) -> Outgoing:
        is_same_origin = url.origin == self.url.origin
        return replace(
            self, url=url, headers=self.headers if is_same_origin else self.cross_origin_headers
        )

    def for_forward_proxy(self, proxy: Url) -> Outgoing:
        headers = overlay(self.headers, proxy.proxy_credentials)
        return replace(self, headers=headers, is_for_proxy=True)
