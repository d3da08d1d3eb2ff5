"""Redirects an agent that is written in JavaScript, by loading `fetch_hook.cjs` into it.

These agents choose among many providers at run time. The hook takes the upstream from each
request's own URL, so no configuration needs reading, and no key can reach another host.
"""

import json
import re
from dataclasses import replace
from pathlib import Path

from .redirection import CannotRedirect, Invocation, ProxyAddress, Redirection

# opencode loads its plugins late, and npx may download the agent first.
SLOW_HOOK_TIMEOUT_SECONDS = 30
_HOOK_VARIABLE = "SSE_MACHINE_RUN_FETCH"
_NODE_HOOK = Path(__file__).with_name("fetch_hook.cjs")
_OPENCODE_PLUGIN = Path(__file__).with_name("opencode_plugin.mjs")
_OPENCODE_VARIABLE = "OPENCODE_CONFIG_CONTENT"
_PROXY_VARIABLES = ("HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy")
_SANDBOX_SETTING = re.compile(r'"sandbox"\s*:\s*[t"{]')
_GOOGLE_SIGN_IN = re.compile(r'"selectedType"\s*:\s*"(?:oauth-personal|compute-default)')


def redirect_pi(invocation: Invocation, proxy: ProxyAddress) -> Redirection:
    return _preload_hook(invocation, proxy, "pi", "pi-coding-agent")


def redirect_gemini(invocation: Invocation, proxy: ProxyAddress) -> Redirection:
    home = Path(invocation.environment.get("GEMINI_CLI_HOME") or invocation.home)
    settings = _read_settings(invocation, home / ".gemini", invocation.directory / ".gemini")
    _check_sandbox(invocation, "GEMINI_SANDBOX", settings)
    if _GOOGLE_SIGN_IN.search(settings):
        raise CannotRedirect("a Google sign-in uses an API that is not validated. Use an API key")
    return _preload_hook(invocation, proxy, "Gemini CLI", "gemini-cli")


def redirect_qwen(invocation: Invocation, proxy: ProxyAddress) -> Redirection:
    home = Path(invocation.environment.get("QWEN_HOME") or invocation.home / ".qwen")
    settings = _read_settings(invocation, home, invocation.directory / ".qwen")
    _check_sandbox(invocation, "QWEN_SANDBOX", settings)
    if '"proxy"' in settings or invocation.find_options("--proxy"):
        raise CannotRedirect("it has a forward proxy of its own. Set HTTPS_PROXY instead")
    return _preload_hook(invocation, proxy, "Qwen Code", "qwen-code")


def redirect_opencode(invocation: Invocation, proxy: ProxyAddress) -> Redirection:
    is_pure = invocation.environment.get("OPENCODE_PURE", "").lower() in ("1", "true")
    if is_pure or invocation.find_options("--pure"):
        raise CannotRedirect("--pure and OPENCODE_PURE disable the plugin that redirects it")
    try:
        config = json.loads(invocation.environment.get(_OPENCODE_VARIABLE) or "{}")
        config["plugin"] = [_OPENCODE_PLUGIN.as_uri(), *config.get("plugin", ())]
    except ValueError, TypeError, AttributeError:
        raise CannotRedirect(f"{_OPENCODE_VARIABLE} must be a plain JSON object") from None
    variables = {_OPENCODE_VARIABLE: json.dumps(config)}
    redirection = _build_redirection(invocation, proxy, "opencode", variables, {})
    return replace(redirection, hook_timeout_seconds=SLOW_HOOK_TIMEOUT_SECONDS)


def _read_settings(invocation: Invocation, *directories: Path) -> str:
    """They are searched as text, since they may have comments."""
    return "".join(invocation.read_text(each / "settings.json") for each in directories)


def _check_sandbox(invocation: Invocation, variable: str, settings: str) -> None:
    is_set = invocation.environment.get(variable, "").lower() not in ("", "0", "false")
    if is_set or _SANDBOX_SETTING.search(settings) or invocation.find_options("-s", "--sandbox"):
        raise CannotRedirect("in its sandbox it cannot reach the proxy")


def _preload_hook(
    invocation: Invocation, proxy: ProxyAddress, title: str, package: str
) -> Redirection:
    flag = f"--require {json.dumps(str(_NODE_HOOK), ensure_ascii=False)}"
    variables = {"NODE_OPTIONS": f"{flag} {invocation.environment.get('NODE_OPTIONS', '')}"}
    return _build_redirection(invocation, proxy, title, variables, {"package": package})


def _build_redirection(
    invocation: Invocation,
    proxy: ProxyAddress,
    title: str,
    variables: dict[str, str],
    settings: dict[str, str],
) -> Redirection:
    hook_settings = settings | {
        "url": f"{proxy.url}/{proxy.secret}",
        "forwardProxies": [invocation.environment.get(name, "") for name in _PROXY_VARIABLES],
    }
    return Redirection(
        command=invocation.command,
        variables=variables | {_HOOK_VARIABLE: json.dumps(hook_settings)},
        coverage=(f"{title}'s model requests over HTTP, unless they are signed for AWS",),
        hook_gap=f"{title} is NOT protected: it has not loaded the fetch hook. Use its npm package",
    )
