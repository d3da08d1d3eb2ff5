"""Which proxy, if any, a request goes through.

The variables have curl's semantics, so that a client goes where a user's other tools go. A proxy's
URL may hold a password, so it stays out of `repr` and of error messages.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from ipaddress import ip_address, ip_network

from .._http.url import Origin, Url, parse_url


@dataclass(frozen=True, slots=True)
class Proxies:
    http: str = field(default="", repr=False)
    https: str = field(default="", repr=False)
    no_proxy: str = ""

    @staticmethod
    def from_environment(variables: Mapping[str, str]) -> Proxies:
        def get_variable(name: str) -> str:
            return variables.get(name, variables.get(name.upper(), "")).strip()

        fallback = get_variable("all_proxy")
        try:
            _parse_proxy_url(fallback)
        except ValueError:  # it often names a SOCKS proxy, for the sake of other programs
            fallback = ""
        http, https = (
            get_variable("http_proxy") or fallback,
            get_variable("https_proxy") or fallback,
        )
        return Proxies(http, https, get_variable("no_proxy"))

    def choose(self, origin: Origin) -> Url | None:
        """Raises `ValueError` if the proxy that applies is not an http or https URL."""
        proxy = (self.https if origin.scheme == "https" else self.http).strip()
        if not proxy or _is_exempt(self.no_proxy, origin):
            return None
        return _parse_proxy_url(proxy)


@lru_cache(maxsize=32)  # asked for every call, and parsing an address is slow
def _is_exempt(no_proxy: str, origin: Origin) -> bool:
    entries = no_proxy.lower().replace(",", " ").split()
    return any(_matches_no_proxy(entry, origin) for entry in entries)


def _parse_proxy_url(proxy: str) -> Url:
    return parse_url(proxy if "://" in proxy else f"http://{proxy}", "the proxy's URL")


def _matches_no_proxy(entry: str, origin: Origin) -> bool:
    """An entry is `*`, a domain with its subdomains, an address or a network, with any port."""
    if entry == "*":
        return True
    if entry.count(":") == 1 or "]:" in entry:
        entry, _, port = entry.rpartition(":")
        if port != str(origin.port):
            return False
    try:
        return ip_address(origin.host) in ip_network(entry.strip("[]"), strict=False)
    except ValueError:
        return f".{origin.host.rstrip('.')}".endswith(f".{entry.lstrip('*').strip('.')}")
