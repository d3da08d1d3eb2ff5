"""The one rule for a request that could return tool calls and cannot be validated.

Unless the user chose `pass` or skipped its URL, such a request is never forwarded silently.
"""

import re
from collections.abc import Callable, Iterable
from fnmatch import translate
from urllib.parse import quote

from .._types.options import Unjudged
lazy from .requests import RequestKind

_MAX_CACHED_HOSTS = 1024
_DEFAULT_PORTS = {"http": ":80", "ws": ":80", "https": ":443", "wss": ":443"}
_LONG_TOKEN = re.compile(r"[\w-]{20,}")


class Refused(Exception):
    """The request cannot be validated, and must not be sent. Its argument is the `address`."""


class UnvalidatedRule:
    """`warn` is called with the `address` of the first such request to each host. With
    `observe`, no request is refused."""

    def __init__(
        self, unjudged: Unjudged, warn: Callable[..., object], *, observe: bool = False
    ) -> None:
        # Not a constant: `install(skip=...)` imports this module, and must not load the dialects.
        refused_kinds = {
            "auto": (RequestKind.UNJUDGED_TOOLS,),
            "refuse": (RequestKind.UNJUDGED_TOOLS, RequestKind.UNJUDGED),
        }
        self._refused = () if observe else refused_kinds.get(unjudged, ())
        self._warn = None if unjudged == "pass" else warn
        self._warned_hosts: set[str] = set()

    def is_watching(self, origin: str) -> bool:
        """Whether it would still make a difference to find such a request."""
        return bool(self._refused or (self._warn and address(origin) not in self._warned_hosts))

    def apply(self, kind: RequestKind, origin: str, path: str, **details: str) -> None:
        """Raises `Refused`, or warns, if the request is unvalidated. `warn` gets `details`."""
        if kind in self._refused:
            raise Refused(address(origin, _redact_keys(path)))
        if (
            not (kind.is_unvalidated and self._warn)
            or (host := address(origin)) in self._warned_hosts
        ):
            return
        self._warn(address(origin, _redact_keys(path)), **details)
        # This is not reached where warnings are errors, so there each request raises.
        if len(self._warned_hosts) < _MAX_CACHED_HOSTS:
            self._warned_hosts.add(host)


class SkipList:
    """Shell-style patterns for the URLs that the guard leaves alone."""

    def __init__(self, patterns: Iterable[str]) -> None:
        listed = list(patterns) if isinstance(patterns, Iterable) else [None]
        if isinstance(patterns, str) or not all(isinstance(each, str) for each in listed):
            raise TypeError('skip must be a list of patterns, such as ["https://example.com/*"]')
        self._patterns = [str(each) for each in listed]
        if not all("://" in each or "*" in each.partition("/")[0] for each in self._patterns):
            raise ValueError("a pattern in skip must match a full URL: begin with its scheme, or *")
        # The bracket of an IPv6 address opens no set of characters.
        escaped = (each.replace("://[", "://[[]") for each in self._patterns)
        self._match = re.compile("|".join(map(translate, escaped))).match

    def fits(self, origin: str, path: str) -> bool:
        """A URL matches with its default port or without."""
        if not self._patterns:
            return False
        short = address(origin, path)
        host = address(origin)
        long = host + _DEFAULT_PORTS.get(host.partition(":")[0], "") + short[len(host) :]
        return bool(self._match(short) or self._match(long))


def address(origin: str, path: str = "") -> str:
    """A URL as we name it: with no userinfo, default port or query, and safe on a terminal."""
    scheme, _, authority = origin.lower().partition("://")
    host = authority.rpartition("@")[2].removesuffix(_DEFAULT_PORTS.get(scheme, ""))
    safe = "!$%&'()*+,/:;=@"
    origin = quote(f"{scheme}://{host}", safe + "[]", errors="replace")
    return origin + quote(path, safe, errors="replace")


def _redact_keys(path: str) -> str:
    """Replace each long token with a digit, a possible key, by `*`, which `skip` accepts."""
    return _LONG_TOKEN.sub(lambda word: "*" if re.search(r"\d", word[0]) else word[0], path)
