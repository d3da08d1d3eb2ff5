"""Finds the upstream of Claude Code, and redirects it."""

import json
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .redirection import (
    UPSTREAM_HINT,
    CannotRedirect,
    Invocation,
    ProxyAddress,
    Redirection,
    build_proxy_url,
    get_origin,
)

VARIABLE = "ANTHROPIC_BASE_URL"
DEFAULT_URL = "https://api.anthropic.com"
# In the path of a proxy URL, it says that `VARIABLE` would be unset without `run`.
ADDED_SEGMENT = "claude-code"
_SETUP_VARIABLE = "CLAUDE_ENV_FILE"
_MANAGED_SETTINGS = (
    Path("/etc/claude-code/managed-settings.json"),
    Path("/Library/Application Support/ClaudeCode/managed-settings.json"),
)
_PLATFORMS = (
    *("BEDROCK", "VERTEX", "FOUNDRY", "MANTLE", "ANTHROPIC_AWS", "ANTHROPIC_GOOGLE_CLOUD"),
    *("GATEWAY", "GATEWAY_AUTH"),
)
# With one of these, requests do not reach the base URL, or the proxy cannot send them in its place.
_OTHER_ROUTES = (
    *(f"CLAUDE_CODE_USE_{platform}" for platform in _PLATFORMS),
    *("CLAUDE_CODE_CLIENT_CERT", "CLAUDE_CODE_CUSTOM_OAUTH_URL", "ANTHROPIC_UNIX_SOCKET"),
)
# The proxy follows these only if they are in its own environment.
_NETWORK_VARIABLES = ("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "NODE_EXTRA_CA_CERTS")
_SOURCE_FLAGS = ("--settings", "--setting-sources", "--bare", "--restricted", "--safe-mode")


def redirect_claude(invocation: Invocation, proxy: ProxyAddress) -> Redirection:
    url, settings_path = find_claude_upstream(invocation)
    proxy_url, (program, *arguments) = build_proxy_url(proxy.url, url), invocation.command
    coverage = (f"Claude Code's requests to {get_origin(url)}",)
    if not settings_path:  # any URL that we did not find overrides the variable, so it is safe
        return Redirection(
            command=invocation.command,
            variables=build_variables(proxy.url, url, invocation.environment),
            files=build_shell_setup(invocation.environment),
            urls=(url,),
            coverage=coverage,
        )
    if settings_path in _MANAGED_SETTINGS:
        raise CannotRedirect(f"{settings_path} sets {VARIABLE}, and overrides every flag")
    if flags := [flag for flag in _SOURCE_FLAGS if invocation.find_options(flag)]:
        raise CannotRedirect(
            f"{settings_path} sets {VARIABLE}, and the command has {flags[0]}. "
            "Set the variable in the environment instead"
        )
    settings = json.dumps({"env": {VARIABLE: proxy_url}})
    command = (program, "--settings", settings, *arguments)
    return Redirection(command=command, urls=(url,), coverage=coverage)


def build_variables(proxy_url: str, url: str, environment: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that redirect Claude Code from `url`."""
    prefix = proxy_url if environment.get(VARIABLE) else f"{proxy_url}/{ADDED_SEGMENT}"
    return {VARIABLE: build_proxy_url(prefix, url)}


def build_shell_setup(environment: Mapping[str, str]) -> dict[str, str]:
    """Return a script for Claude Code to run before each shell command, by its variable.

    A variable that we add would override a `.env` file of that command, but not the key in it.
    """
    if environment.get(VARIABLE):
        return {}
    own_script = environment.get(_SETUP_VARIABLE)
    source = f". {shlex.quote(own_script)}\n" if own_script else ""
    return {_SETUP_VARIABLE: f"unset {VARIABLE}\n{source}"}


def find_claude_upstream(invocation: Invocation) -> tuple[str, Path | str | None]:
    """Return the base URL, and the settings that set it over the environment, if any do."""
    layers, environment = _read_settings(invocation), invocation.environment
    for source, variables in [("the environment", environment), *layers.items()]:
        for name, value in variables.items():
            if name in _OTHER_ROUTES and str(value).lower() not in ("", "0", "false"):
                raise CannotRedirect(f"{source} sets {name}, a route that the proxy cannot serve")
            if name.upper() in _NETWORK_VARIABLES and variables is not environment:
                raise CannotRedirect(f"{source} sets {name}. Set it in the environment instead")
    urls = {source: str(each[VARIABLE]) for source, each in layers.items() if each.get(VARIABLE)}
    source = next(reversed(urls), None)
    own_url = urls[source] if source else environment.get(VARIABLE)
    if (own_url or DEFAULT_URL).rstrip("/") == DEFAULT_URL:
        _check_remote_settings(invocation)
    if given := invocation.get_upstream("anthropic"):
        return given, source
    for path in urls.keys() & _list_project_settings(*invocation.directory.parents):
        if path.parent.parent != invocation.home:
            raise CannotRedirect(f"{path} sets {VARIABLE}, and may not apply. {UPSTREAM_HINT}")
    if own_url:
        return own_url, source
    # An MCP server or a hook may load a `.env` file, whose URL our variable would override.
    others = invocation.find_in_dotenv(VARIABLE) | _find_profile_url(invocation)
    for path, url in others.items():
        if url.rstrip("/") != DEFAULT_URL:
            raise CannotRedirect(f"{path} has another base URL. {UPSTREAM_HINT}")
    return DEFAULT_URL, None


def _check_remote_settings(invocation: Invocation) -> None:
    """Claude Code applies server-managed settings, such as denied tools, only at `DEFAULT_URL`."""
    cache_path = _get_user_directory(invocation) / "remote-settings.json"
    if invocation.parse_file(cache_path, json.loads):
        raise CannotRedirect(f"behind a proxy it would ignore your organization's {cache_path}")


def _find_profile_url(invocation: Invocation) -> dict[Path, str]:
    """Return the URL of the active Anthropic profile, which only some sign-ins use."""
    environment = invocation.environment
    config_home = Path(environment.get("XDG_CONFIG_HOME") or invocation.home / ".config")
    directory = Path(environment.get("ANTHROPIC_CONFIG_DIR") or config_home / "anthropic")
    name = environment.get("ANTHROPIC_PROFILE") or invocation.read_text(directory / "active_config")
    path = directory / "configs" / f"{name.strip() or 'default'}.json"
    url = invocation.parse_file(path, json.loads).get("base_url")
    return {path: str(url)} if url else {}


def _read_settings(invocation: Invocation) -> dict[Any, dict[str, Any]]:
    """Return the `env` table of each source of settings, from the lowest precedence."""
    configured = invocation.environment.get("CLAUDE_CONFIG_DIR")
    user_directory = _get_user_directory(invocation)
    directories = [*reversed(invocation.directory.parents), invocation.directory]
    paths = [
        (user_directory if configured else invocation.home) / ".claude.json",
        user_directory / "settings.json",
        *_list_project_settings(*(each for each in directories[:-1] if each != invocation.home)),
        *_list_project_settings(invocation.directory),
    ]
    layers: dict[Any, Any] = {path: invocation.parse_file(path, json.loads) for path in paths}
    for value in invocation.find_options("--settings").values():
        is_inline = value.lstrip().startswith("{")
        text = value if is_inline else invocation.read_text(invocation.directory / value)
        try:
            layers["--settings"] = dict(json.loads(text))
        except ValueError, TypeError:
            raise CannotRedirect("the value of --settings cannot be parsed") from None
    layers |= {path: invocation.parse_file(path, json.loads) for path in _MANAGED_SETTINGS}
    return {key: each["env"] for key, each in layers.items() if isinstance(each.get("env"), dict)}


def _get_user_directory(invocation: Invocation) -> Path:
    return Path(invocation.environment.get("CLAUDE_CONFIG_DIR") or invocation.home / ".claude")


def _list_project_settings(*directories: Path) -> list[Path]:
    names = ("settings.json", "settings.local.json")
    return [directory / ".claude" / name for directory in directories for name in names]
