"""The coding agents that `run` knows, and the choice of a command's redirection."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import PurePath
from typing import NamedTuple

from . import fetch
from .claude import redirect_claude
from .codex import redirect_codex
from .redirection import CannotRedirect, Invocation, ProxyAddress, Redirection
from .variables import redirect_variables


class Agent(NamedTuple):
    title: str
    program: str
    package: str  # on npm
    redirect: Callable[[Invocation, ProxyAddress], Redirection]
    parses_markup: bool = False  # it runs a tool call that a model wrote as text
    needs_http: bool = False  # it prefers a WebSocket, on which nothing can be retried


_AGENTS = (
    Agent("Claude Code", "claude", "@anthropic-ai/claude-code", redirect_claude),
    Agent("Codex", "codex", "@openai/codex", redirect_codex, needs_http=True),
    Agent("Gemini CLI", "gemini", "@google/gemini-cli", fetch.redirect_gemini),
    Agent("opencode", "opencode", "opencode-ai", fetch.redirect_opencode),
    Agent("pi", "pi", "@earendil-works/pi-coding-agent", fetch.redirect_pi),
    Agent("Qwen Code", "qwen", "@qwen-code/qwen-code", fetch.redirect_qwen, parses_markup=True),
)


def find_agent(command: Sequence[str]) -> tuple[Agent | None, int]:
    """Return the agent that `command` starts, directly or by npx, and its index in `command`."""
    # Not `stem`: a user's own `codex.py` must not get the agent's flags.
    program = PurePath(command[0]).name.removesuffix(".exe").removesuffix(".js")
    if program != "npx":
        return next((each for each in _AGENTS if each.program == program), None), 0
    for index, argument in enumerate(command[1:], 1):
        if argument not in ("-y", "--yes"):
            package = argument[0] + argument[1:].partition("@")[0] if argument else ""
            return next((each for each in _AGENTS if each.package == package), None), index
    return None, 0


def choose_redirection(invocation: Invocation, proxy: ProxyAddress) -> Redirection:
    agent, index = find_agent(invocation.command)
    if agent is None:
        return redirect_variables(invocation, proxy)
    launcher, command = invocation.command[:index], invocation.command[index:]
    try:
        redirection = agent.redirect(replace(invocation, command=command), proxy)
    except CannotRedirect as error:
        gap = f"{agent.title} is NOT protected: {error}"
        return Redirection(command=invocation.command, gaps=(gap,))
    if launcher:
        redirection = replace(redirection, hook_timeout_seconds=fetch.SLOW_HOOK_TIMEOUT_SECONDS)
    return replace(redirection, command=launcher + redirection.command)
