"""Which upstream serves a request, and at what URL.

A URL is made from the upstream's parsed origin and the request's path. The two are never joined
as text and parsed again, so no path, such as `//other/` or `/@other/`, can name another host.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from urllib.parse import urljoin

from .._http.url import Url, parse_url

# A name cannot begin with `_`, which keeps the proxy's own paths free.
_NAME = re.compile(r"[A-Za-z0-9][-._A-Za-z0-9]*")
_TARGET = re.compile(r'/[!"$-~]*')  # printable ASCII, with no fragment


@dataclass(frozen=True, slots=True)
class Destination:
    """Where one request goes."""

    url: Url
    base_path: str  # the path of the upstream's own URL
    prefix: str  # the prefix that maps to that URL in the client's paths
    name: str = ""  # of the upstream, unless it is the only one

    def relocate(self, location: str) -> str | None:
        """A redirect's target as a path on the proxy, or `None` if the proxy does not serve it.

        A client that followed the upstream's own URL would bypass the proxy.
        """
        try:
            target = parse_url(urljoin(self.url.absolute, location))
        except ValueError:
            return None
        is_below = f"{target.path}/".startswith(f"{self.base_path}/")
        if target.origin != self.url.origin or not is_below:
            return None
        path = self.prefix + target.path.removeprefix(self.base_path)
        # To a client, a path that begins with two slashes names a host.
        return None if path.startswith("//") else replace(target, path=path).target


class Upstreams:
    """One upstream for every path, or several, each under `/NAME`."""

    def __init__(self, upstream: str | Mapping[str, str]) -> None:
        if isinstance(upstream, str):
            self._bases = {"": _parse_base(upstream)}
            return
        if not isinstance(upstream, Mapping):
            raise TypeError("upstream must be a URL, or a mapping of names to URLs")
        if not upstream:
            raise ValueError("upstream must have at least one entry")
        if not all(isinstance(name, str) and _NAME.fullmatch(name) for name in upstream):
            raise ValueError(
                "an upstream's name must be a letter or a digit, and then also `-`, `.` or `_`"
            )
        self._bases = {f"/{name}": _parse_base(url) for name, url in upstream.items()}

    @property
    def bases(self) -> list[Url]:
        return list(self._bases.values())

    def find(self, path: str, query: str, mount: str = "") -> Destination | None:
        """`path` and `query` are as they were sent. `mount` is the path of the proxy itself."""
        for prefix, base in self._bases.items():
            if f"{path}/".startswith(f"{prefix}/"):
                url = replace(base, path=base.path + path.removeprefix(prefix), query=query)
                return Destination(url, base.path, mount + prefix, prefix[1:])
        return None


def is_plain_target(path: str, query: str) -> bool:
    """Whether a request names a path, and not a host as a request to a forward proxy does."""
    return bool(_TARGET.fullmatch(f"{path}?{query}"))


def _parse_base(text: str) -> Url:
    url = parse_url(text, "an upstream's URL")
    if url.basic_auth or "?" in text or "#" in text:
        raise ValueError(
            "an upstream's URL may have no user, query or fragment: "
            "the proxy holds no key, and forwards the caller's"
        )
    return replace(url, path=url.path.rstrip("/"))
