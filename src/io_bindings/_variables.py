"""Environment variables for a child process."""

from collections.abc import Mapping


def exempt_loopback(environment: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that keep a plain-HTTP request to 127.0.0.1 from a forward proxy."""
    exempt = environment.get("no_proxy") or environment.get("NO_PROXY")
    value = "*" if exempt == "*" else ",".join(filter(None, [exempt, "127.0.0.1"]))
    return dict.fromkeys(("no_proxy", "NO_PROXY"), value)
