"""The ASGI application of a run: one `Proxy` for each origin, named by a path segment."""

import hmac
import json
import logging
from collections.abc import Callable, Iterable
from urllib.parse import unquote

import anyio.to_thread

from sse_machine._http.headers import as_pairs

from .._proxy.caller import Message, Receive, Send
from ..proxy import Proxy
from .claude import ADDED_SEGMENT
from .claude_descendants import find_descendant_url, is_from_claude
from .redirection import CannotRedirect, build_proxy_url, decode_origin, list_keys

_log = logging.getLogger("sse_machine")


class Router:
    """Any local user can reach the port, so an origin that is not among `origins` is served only
    below `/{secret}`. `is_current` says whether the command's configuration still gives `origins`.
    """

    def __init__(
        self,
        build_proxy: Callable[[str], Proxy],
        origins: Iterable[str],
        secret: str,
        *,
        refuses_websocket: bool,
        is_current: Callable[[], bool],
    ) -> None:
        self._build_proxy, self._secret = build_proxy, secret.encode()
        self._origins = set(origins)
        self._proxies: dict[str, Proxy] = {}
        self._refuses_websocket, self._is_current = refuses_websocket, is_current
        self._admitted_keys: set[str] = set()

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        segments = scope["raw_path"].decode("latin-1").split("/")[1:] or [""]
        has_secret = hmac.compare_digest(segments[0].encode(), self._secret)
        is_added = segments[has_secret : has_secret + 1] == [ADDED_SEGMENT]
        segment, *rest = segments[has_secret + is_added :] or [""]
        if not (has_secret or decode_origin(segment) in self._origins):
            return await _send_status(scope, send, 404)
        if self._refuses_websocket and (b"upgrade", b"websocket") in scope["headers"]:
            return await _send_status(scope, send, 426)  # on which Codex uses HTTP at once
        headers = dict(as_pairs(scope["headers"]))
        try:
            if is_added and not is_from_claude(scope.get("method", "GET"), headers):
                base_path = await _route_descendant(segment, headers, scope["client"][1])
            else:
                base_path = f"/{segment}"
                if not has_secret:
                    self._admit_keys(list_keys(headers), decode_origin(segment))
        except CannotRedirect as error:
            _log.warning(text := f"a request was refused: {error}")
            body = {"error": {"type": "permission_error", "message": f"sse-machine: {text}"}}
            return await _send_status(scope, send, 403, json.dumps(body).encode())
        return await self._serve("/".join([base_path, *rest]), scope, receive, send)

    def _admit_keys(self, keys: set[str], origin: str) -> None:
        """An agent reloads its key when its provider changes, but our URL overrides the new one."""
        if not (keys <= self._admitted_keys or self._is_current()):
            raise CannotRedirect(
                f"the configured provider has changed, so its new key may not be meant for "
                f"{origin}. Restart `sse-machine run`"
            )
        self._admitted_keys |= keys

    async def _serve(self, path: str, scope: Message, receive: Receive, send: Send) -> None:
        """The first segment of `path` names the origin."""
        segment = path.split("/")[1]
        if (origin := decode_origin(segment)) not in self._proxies:
            self._proxies[origin] = self._build_proxy(origin)
        target = {
            "root_path": unquote(f"/{segment}"),
            "path": unquote(path),
            "raw_path": path.encode("latin-1"),
        }
        await self._proxies[origin]({**scope, **target}, receive, send)


async def _route_descendant(segment: str, headers: dict[str, str], client_port: int) -> str:
    """Return the path that replaces `segment`, which names Claude Code's upstream."""
    arguments = decode_origin(segment), list_keys(headers), client_port
    url = await anyio.to_thread.run_sync(find_descendant_url, *arguments)
    return build_proxy_url("", url.rstrip("/"))


async def _send_status(scope: Message, send: Send, status: int, body: bytes = b"") -> None:
    kind = "http.response" if scope["type"] == "http" else "websocket.http.response"
    headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
    await send({"type": f"{kind}.start", "status": status, "headers": headers})
    await send({"type": f"{kind}.body", "body": body})
