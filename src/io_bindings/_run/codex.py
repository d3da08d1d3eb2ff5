"""Finds the upstream of Codex, and redirects it."""

import base64
import json
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from .redirection import (
    UPSTREAM_HINT,
    CannotRedirect,
    Invocation,
    ProxyAddress,
    Redirection,
    add_version_path,
    build_proxy_url,
    get_origin,
)

_API_URL, _CHATGPT_URL = "https://api.openai.com/v1", "https://chatgpt.com/backend-api/codex"
_PERSONAL_PLANS = ("free", "go", "plus", "pro")
_SYSTEM_DIRECTORY = Path("/etc/codex")
_ROUTING_KEYS = ("model_provider", "openai_base_url", "chatgpt_base_url", "profile")


def redirect_codex(invocation: Invocation, proxy: ProxyAddress) -> Redirection:
    home = Path(invocation.environment.get("CODEX_HOME") or invocation.home / ".codex")
    config = _read_config(invocation, home)
    provider = config.get("model_provider", "openai")
    key = "openai_base_url" if provider == "openai" else f"model_providers.{provider}.base_url"
    if invocation.find_options("--oss", "--remote"):
        raise CannotRedirect("with --oss or --remote, Codex does not use its configured provider")
    if provider != "openai" and key not in config:
        raise CannotRedirect(f"the provider {provider} has no base_url in config.toml. Add one")
    if given := invocation.get_upstream("openai"):
        url = add_version_path(given)
    else:
        _check_other_layers(invocation, home, key)
        url = str(config.get(key) or _find_default_url(invocation, home, config))
    # The last `-c` wins, and those after a subcommand replace all before it.
    index = max(invocation.find_options("-c", "--config"), default=1)
    override = ("-c", f"{key}={json.dumps(build_proxy_url(proxy.url, url))}")
    return Redirection(
        command=(*invocation.command[:index], *override, *invocation.command[index:]),
        urls=(url,),
        coverage=(f"Codex's requests to {get_origin(url)}",),
    )


def _read_config(invocation: Invocation, home: Path) -> dict[str, Any]:
    """Return the merged configuration, by dotted key."""
    profiles = invocation.find_options("-p", "--profile").values()
    paths = [_SYSTEM_DIRECTORY / "config.toml"]
    if not invocation.find_options("--ignore-user-config"):
        paths += [home / "config.toml", *(home / f"{name}.config.toml" for name in profiles)]
    config: dict[str, Any] = {}
    for path in paths:
        config.update(_flatten_table(invocation.parse_file(path, tomllib.loads)))
    for override in invocation.find_options("-c", "--config").values():
        key, _, text = map(str.strip, override.partition("="))
        try:
            value = tomllib.loads(f"value = {text}")["value"]
        except ValueError:  # Codex then takes it as a string
            value = text.strip("\"'")
        config.update(_flatten_table({key: value}))
    return config


def _check_other_layers(invocation: Invocation, home: Path, key: str) -> None:
    """Whether a project's file applies depends on its trust, and a managed one overrides `-c`."""
    changes = invocation.find_options("-C", "--cd").values()
    directory = invocation.directory.joinpath(*changes)
    projects = [each / ".codex" / "config.toml" for each in (directory, *directory.parents)]
    for path in (*projects, _SYSTEM_DIRECTORY / "managed_config.toml"):
        if path.parent not in (home, invocation.home / ".codex"):
            keys = dict(_flatten_table(invocation.parse_file(path, tomllib.loads))).keys()
            if found := sorted(keys & {key, *_ROUTING_KEYS}):
                raise CannotRedirect(f"{path} sets {found[0]}, and may apply. {UPSTREAM_HINT}")


def _find_default_url(invocation: Invocation, home: Path, config: Mapping[str, Any]) -> str:
    """The built-in provider's URL depends on the sign-in."""
    environment = invocation.read_dotenv(home / ".env") | dict(invocation.environment)
    if environment.get("OPENAI_BASE_URL"):
        raise CannotRedirect(f"only some versions read OPENAI_BASE_URL. {UPSTREAM_HINT}")
    for key in ("chatgpt_base_url", "profile", "forced_login_method"):
        if key in config:
            raise CannotRedirect(f"config.toml sets {key}. {UPSTREAM_HINT}")
    if environment.get("CODEX_API_KEY") and {"exec", "e"} & set(invocation.command[1:2]):
        return _API_URL
    is_in_file = config.get("cli_auth_credentials_store", "file") == "file"
    if is_in_file and not (environment.get("CODEX_API_KEY") or "CODEX_ACCESS_TOKEN" in environment):
        credentials = invocation.parse_file(home / "auth.json", json.loads)
        mode = credentials.get("auth_mode")
        if mode == "apikey" or (mode is None and credentials.get("OPENAI_API_KEY")):
            return _API_URL
        if mode in ("chatgpt", None) and _has_personal_plan(credentials):
            return _CHATGPT_URL
    raise CannotRedirect(
        "its provider depends on a sign-in or a workspace that is not known. "
        f"Give --upstream {_API_URL} for an API key, or --upstream {_CHATGPT_URL} for ChatGPT"
    )


def _has_personal_plan(credentials: Mapping[str, Any]) -> bool:
    """An organization's workspace may have a regional host, which Codex learns as it runs."""
    try:
        payload = credentials["tokens"]["id_token"].split(".")[1]
        claims = json.loads(base64.urlsafe_b64decode(f"{payload}=="))
        return claims["https://api.openai.com/auth"]["chatgpt_plan_type"] in _PERSONAL_PLANS
    except LookupError, ValueError, TypeError, AttributeError:
        return False


def _flatten_table(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _flatten_table(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value
