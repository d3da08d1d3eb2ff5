"""Routes a request of an MCP server, a hook or another descendant of Claude Code.

Claude Code can be redirected only by a variable that its descendants inherit. Where `run` adds that
variable, it overrides the URL in a descendant's `.env` file, but not the key beside that URL.
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

lazy import psutil

from .claude import DEFAULT_URL, VARIABLE
from .redirection import CannotRedirect, Invocation, list_keys

_ANTHROPIC_KEY_PREFIX = "sk-ant-"


def is_from_claude(method: str, headers: Mapping[str, str]) -> bool:
    """It opens its connection early, with a HEAD request that has only its runtime's headers."""
    if method == "HEAD" and not list_keys(headers):
        return True
    is_named = headers.get("user-agent", "").startswith(("claude-cli/", "claude-code/"))
    return is_named or "x-claude-code-session-id" in headers


def find_descendant_url(origin: str, keys: set[str], client_port: int) -> str:
    """Return the base URL that the sender would use without `run`, or raise `CannotRedirect`.

    `origin` is Claude Code's upstream.
    """
    files = [each for each in _read_dotenv_files(client_port) if VARIABLE in each]
    if keys and origin == DEFAULT_URL:
        if len(urls := {each[VARIABLE] for each in files if keys <= {*each.values()}}) == 1:
            return urls.pop()
        is_default = all(each[VARIABLE].rstrip("/") == DEFAULT_URL for each in files)
        if is_default and all(key.startswith(_ANTHROPIC_KEY_PREFIX) for key in keys):
            return DEFAULT_URL
    raise CannotRedirect(
        f"it is from a descendant of Claude Code, whose key may not be meant for {origin}. "
        f"Set {VARIABLE} in the configuration of that MCP server or hook"
    )


def _read_dotenv_files(client_port: int) -> Iterator[dict[str, str]]:
    """Node's dotenv reads the working directory. Python's searches upward from the script."""
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            if any(each.laddr.port == client_port for each in process.net_connections("tcp")):
                sender = Invocation(tuple(process.cmdline()), {}, Path(process.cwd()))
                paths = [sender.directory / each for each in (".", *sender.command)]
                directories = {each for path in paths for each in (path, *path.parents)}
                yield from (sender.read_dotenv(each / ".env") for each in directories)
