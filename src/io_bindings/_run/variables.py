"""Redirects a program that is no known agent, by the base-URL variables that SDKs read."""

from typing import NamedTuple
from urllib.parse import urlsplit

from .redirection import (
    CannotRedirect,
    Invocation,
    ProxyAddress,
    Redirection,
    add_version_path,
    build_proxy_url,
    get_origin,
)


class _Api(NamedTuple):
    host: str
    variables: tuple[str, ...]  # `--upstream` sets the first, and any other that is set already
    keys: tuple[str, ...]


_APIS = {
    "openai": _Api("api.openai.com", ("OPENAI_BASE_URL", "OPENAI_API_BASE"), ("OPENAI_API_KEY",)),
    "anthropic": _Api(
        "api.anthropic.com",
        ("ANTHROPIC_BASE_URL", "ANTHROPIC_API_URL", "ANTHROPIC_API_BASE"),
        ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
    ),
    "gemini": _Api(
        "generativelanguage.googleapis.com",
        ("GOOGLE_GEMINI_BASE_URL",),
        ("GEMINI_API_KEY", "GOOGLE_API_KEY"),
    ),
}
# Not OLLAMA_HOST, which is also the address that `ollama serve` binds.
_VARIABLES = (
    *(name for api in _APIS.values() for name in api.variables),
    *("AZURE_OPENAI_ENDPOINT", "GOOGLE_VERTEX_BASE_URL", "ANTHROPIC_VERTEX_BASE_URL"),
    *("CO_API_URL", "GROQ_BASE_URL"),
)


def redirect_variables(invocation: Invocation, proxy: ProxyAddress) -> Redirection:
    """No default is assumed: a variable that we add would override the program's `.env` file."""
    urls = {name: url for name in _VARIABLES if (url := invocation.environment.get(name))}
    origins = set(map(get_origin, urls.values()))
    for name, url in invocation.upstreams.items():
        if name.isupper():
            urls[name] = url
        elif name in _APIS or get_origin(url) not in origins:
            api = _choose_api(invocation, name, url)
            first, *others = _APIS[api].variables
            base_url = add_version_path(url) if api == "openai" else url
            urls |= dict.fromkeys([first, *(urls.keys() & others)], base_url)
    variables, gaps = {}, []
    for name, url in urls.items():
        try:
            variables[name] = build_proxy_url(proxy.url, url)
        except CannotRedirect as error:
            gaps.append(f"{name} is not redirected: {error}")
    for name in (name for name in _VARIABLES if name not in urls):
        if path := next(iter(invocation.find_in_dotenv(name)), None):
            gaps.append(
                f"{name} is not redirected: it is in {path}, which the command may not load. "
                f"Unless the command is Python, give --upstream {name}=URL"
            )
    return Redirection(
        command=invocation.command,
        variables=variables,
        urls=tuple(urls[name] for name in variables),
        coverage=tuple(f"requests to {get_origin(urls[name])} ({name})" for name in variables),
        gaps=tuple(gaps),
    )


def _choose_api(invocation: Invocation, name: str, url: str) -> str:
    """Raise `ValueError` where a guess could send one provider's key to another."""
    if name in _APIS:
        return name
    if by_host := [key for key, api in _APIS.items() if api.host == urlsplit(url).hostname]:
        return by_host[0]
    by_key = [
        key
        for key, api in _APIS.items()
        if any(
            invocation.environment.get(each) or invocation.find_in_dotenv(each) for each in api.keys
        )
    ]
    if len(by_key) > 1 or len(invocation.upstreams) > 1:
        raise ValueError(
            f"--upstream {get_origin(url)} could be for several APIs: give NAME=URL, "
            f"where NAME is one of {', '.join(_APIS)}, or the variable that the command reads"
        )
    return by_key[0] if by_key else "openai"
