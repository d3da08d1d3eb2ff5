"""The values from which a redirection is decided, and the form of a redirected URL."""

import io
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote, urlsplit

lazy from dotenv import dotenv_values

from sse_machine._http.url import parse_url

UPSTREAM_HINT = "Give --upstream URL to name the provider"
_SIGNED_DOMAINS = (".amazonaws.com", ".api.aws")


class CannotRedirect(Exception):
    """Its text says why, and what the user can do."""


def read_file(path: Path) -> str:
    """Return "" for anything but a regular file: reading a named pipe would block or drain it."""
    with suppress(OSError):
        return path.read_text("utf-8-sig", errors="replace") if path.is_file() else ""
    return ""


@dataclass(frozen=True)
class Invocation:
    """A command, as it would run without us."""

    command: tuple[str, ...]
    environment: Mapping[str, str]
    directory: Path
    upstreams: Mapping[str, str] = field(default_factory=dict)  # from --upstream, by name
    read_text: Callable[[Path], str] = read_file

    @property
    def home(self) -> Path:
        return Path(self.environment.get("HOME") or Path.home())

    def parse_file(self, path: Path, parse: Callable[[str], Any]) -> dict[str, Any]:
        try:
            text = self.read_text(path)
            return dict(parse(text)) if text.strip() else {}
        except ValueError, TypeError:
            raise CannotRedirect(f"{path} cannot be parsed. Correct it") from None

    def read_dotenv(self, path: Path) -> dict[str, str]:
        values = dotenv_values(stream=io.StringIO(self.read_text(path)), interpolate=False)
        return {name: value for name, value in values.items() if value}

    def find_in_dotenv(self, name: str) -> dict[Path, str]:
        """Return the value of `name` in each `.env` file of the directory and its parents."""
        paths = (each / ".env" for each in (self.directory, *self.directory.parents))
        return {path: value for path in paths if (value := self.read_dotenv(path).get(name))}

    def find_options(self, *flags: str) -> dict[int, str]:
        """Return each value of an option, by the index of the argument after it."""
        values, arguments = {}, self.command
        for index, argument in enumerate(arguments):
            if argument == "--":
                break
            for flag in flags:
                if argument == flag:
                    values[index + 2] = "".join(arguments[index + 1 : index + 2])
                elif argument.startswith(f"{flag}=" if flag.startswith("--") else flag):
                    values[index + 1] = argument.removeprefix(flag).removeprefix("=")
        return values

    def get_upstream(self, name: str) -> str | None:
        return self.upstreams.get(name) or self.upstreams.get("")


@dataclass(frozen=True, kw_only=True)
class Redirection:
    command: tuple[str, ...]
    variables: Mapping[str, str] = field(default_factory=dict)
    files: Mapping[str, str] = field(default_factory=dict)  # by the variable that names each
    urls: tuple[str, ...] = ()  # the upstreams that the command is redirected from
    coverage: tuple[str, ...] = ()  # what is redirected, for the user
    gaps: tuple[str, ...] = ()  # what is not protected, and why
    hook_gap: str = ""  # one more gap, until the fetch hook reports that it has loaded
    hook_timeout_seconds: float = 5  # after which that gap is printed


@dataclass(frozen=True)
class ProxyAddress:
    url: str
    secret: str  # a path below it may name any upstream


def get_origin(url: str) -> str:
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc}".lower()


def add_version_path(url: str) -> str:
    """An OpenAI base URL ends in the API's version, which `--upstream` omits."""
    return url if urlsplit(url).path.strip("/") else f"{url.rstrip('/')}/v1"


def build_proxy_url(proxy_url: str, url: str) -> str:
    """The first segment names the origin of `url`, so its path and query stay as they are."""
    try:
        parsed = parse_url(url)
    except ValueError:
        raise CannotRedirect(f"the base URL is no http or https URL. {UPSTREAM_HINT}") from None
    if parsed.basic_auth:
        raise CannotRedirect("the base URL has a user name, which the proxy does not forward")
    if parsed.origin.host.endswith(_SIGNED_DOMAINS):
        raise CannotRedirect(f"a request to {parsed.origin.host} may be signed for that host")
    origin = get_origin(url)
    segment = quote(origin.replace("://", ".").replace(":", "~"))
    return f"{proxy_url}/{segment}{url[len(origin) :]}"


def decode_origin(segment: str) -> str:
    """The inverse of `build_proxy_url`, for its first segment."""
    return unquote(segment).replace("~", ":").replace(".", "://", 1)


def list_keys(headers: Mapping[str, str]) -> set[str]:
    token = headers.get("authorization", "").rpartition(" ")[2]
    return {key for key in (headers.get("x-api-key"), token) if key}
