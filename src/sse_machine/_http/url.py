"""Parses and checks URLs. A URL may hold a key, so no error quotes one."""

import re
from base64 import b64encode
from dataclasses import dataclass, field
from functools import lru_cache
from urllib.parse import quote, unquote_to_bytes, urlsplit

_DEFAULT_PORTS = {"http": 80, "https": 443}
_SPACE_OR_CONTROL = re.compile(r"[\x00-\x20\x7f]")
_HOST = re.compile(r"[-._a-z0-9]+|[0-9a-f.]*:[0-9a-f:.]+")
_LEFT_UNQUOTED = "!$%&'()*+,/:;=?@[]"


@dataclass(frozen=True, slots=True)
class Origin:
    """A scheme, a host in ASCII and a port. Connections and credentials belong to one origin."""

    scheme: str
    host: str
    port: int

    @property
    def host_and_port(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def authority(self) -> str:
        return self.host_and_port.removesuffix(f":{_DEFAULT_PORTS[self.scheme]}")


@dataclass(frozen=True, slots=True)
class Url:
    origin: Origin
    path: str
    query: str = field(repr=False)
    basic_auth: str | None = field(repr=False)  # the userinfo, as a header value

    @property
    def target(self) -> str:
        return (self.path or "/") + (f"?{self.query}" if self.query else "")

    @property
    def proxy_credentials(self) -> tuple[tuple[str, str], ...]:
        return (("proxy-authorization", self.basic_auth),) if self.basic_auth else ()

    @property
    def absolute(self) -> str:
        return f"{self.origin.scheme}://{self.origin.authority}{self.target}"


def parse_url(text: str, what: str = "the base URL") -> Url:
    """Raise `ValueError` unless `text` is an http or https URL. `what` names it in the error."""
    if not isinstance(text, str) or _SPACE_OR_CONTROL.search(text):
        raise ValueError(f"{what} must be text with no space or control character")
    return _parse(text, what)


@lru_cache(maxsize=32)  # a client asks about its base URL three times for each call
def _parse(text: str, what: str) -> Url:
    try:
        parts = urlsplit(text)
        host, port = (parts.hostname or "").encode("idna").decode(), parts.port
        path, query = quote(parts.path, _LEFT_UNQUOTED), quote(parts.query, _LEFT_UNQUOTED)
        userinfo = unquote_to_bytes(f"{parts.username}:{parts.password or ''}")
    except ValueError:
        raise ValueError(f"{what} has an invalid host, port or character") from None
    if parts.scheme not in _DEFAULT_PORTS:
        raise ValueError(f"{what} must start with http:// or https://")
    if not _HOST.fullmatch(host) or port == 0:
        raise ValueError(f"{what} has an invalid host, port or character")
    origin = Origin(parts.scheme, host, port or _DEFAULT_PORTS[parts.scheme])
    basic_auth = None if parts.username is None else "Basic " + b64encode(userinfo).decode()
    return Url(origin, path, query, basic_auth)


def normalize_route(base_url: str) -> str:
    """A valid base URL with scheme and host in lower case, and no userinfo, query or last `/`."""
    parts = urlsplit(base_url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2].lower()}{parts.path.rstrip('/')}"


def contract_route(base_url: str) -> str | None:
    """The route as a contract names it, or `None` for a URL that no contract can cover."""
    try:
        url = parse_url(base_url)
    except ValueError:
        return None
    if url.origin.scheme != "https" or url.basic_auth or "?" in base_url or "#" in base_url:
        return None
    return normalize_route(base_url)
