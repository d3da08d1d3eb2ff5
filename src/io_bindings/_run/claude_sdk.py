"""Redirects the Claude Code process that the Claude Agent SDK starts in a Python descendant."""

import os
import warnings
from dataclasses import replace
from functools import wraps
from pathlib import Path
from typing import Any

from .state import RunState
lazy from .claude import VARIABLE, build_shell_setup, build_variables, find_claude_upstream
lazy from .redirection import CannotRedirect, Invocation

TRANSPORT_MODULE = "claude_agent_sdk._internal.transport.subprocess_cli"


def redirect_transport(module: Any, state: RunState) -> None:
    original = module.SubprocessCLITransport.connect

    @wraps(original)
    async def connect(transport: Any) -> Any:
        options = transport._options  # noqa: SLF001
        try:
            transport._options = replace(options, env=_build_env(options, state))  # noqa: SLF001
        except CannotRedirect as error:
            text = f"the Claude Agent SDK is NOT protected: {error}"
            state.record_gap(text)
            warnings.warn(text, RuntimeWarning, stacklevel=2)
        return await original(transport)

    module.SubprocessCLITransport.connect = connect


def _build_env(options: Any, state: RunState) -> dict[str, str]:
    """Only the variable is set. A URL in a settings file overrides it, if the SDK loads that."""
    environment = os.environ | options.env
    if environment.get(VARIABLE, "").startswith(f"{state.proxy_url}/"):
        return dict(options.env)
    invocation = Invocation(("claude",), environment, Path(options.cwd or "").absolute())
    url, settings_path = find_claude_upstream(invocation)
    if settings_path or VARIABLE in (options.settings or ""):
        raise CannotRedirect(f"{settings_path or 'settings='} sets {VARIABLE}. Set it in env=")
    variables = build_variables(f"{state.proxy_url}/{state.secret}", url, environment)
    return {**options.env, **state.write_files(build_shell_setup(environment)), **variables}
