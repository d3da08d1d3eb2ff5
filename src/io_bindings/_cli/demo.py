"""`sse-machine demo`: validates scripted responses, with no key and no network."""

from collections.abc import Iterator
from typing import Any, cast

from io_bindings import Client
from io_bindings.testing import Provider
from sse_machine import (
    Http2Connection,
    Request,
    Restarted,
    RouteContract,
    StreamMachine,
    ToolProgress,
    Verdict,
)
from sse_machine.testing import Answer, Turn
from sse_machine.testing._server import ScriptedServer

from .explain import iter_content_rows, iter_evidence_rows, show_headline
from .terminal import print_line, show_rows

_PARAMETERS = {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]}
_BODY: dict[str, Any] = {
    "model": "demo-model",
    "messages": [{"role": "user", "content": "Clear the cache."}],
    "tools": [
        {"type": "function", "function": {"name": "delete_files", "parameters": _PARAMETERS}}
    ],
}
_ANSWER = Answer(tool_calls=[("delete_files", {"path": "/srv/tmp/cache"})], piece_size=7)
_ROUTE = "https://no-marker.example/v1"


def demo() -> None:
    """Show a complete call, a truncated one, a route contract and a recovery. Needs no key."""
    with (
        Provider(_ANSWER, Turn(_ANSWER, cut_at_event=4)) as provider,
        Client(provider.base_url, contracts=(), proxy="") as client,
    ):
        _show_scenario(
            "1. A complete stream, from a provider on loopback", *_stream_over_socket(client)
        )
        _show_scenario(
            "2. The same stream truncated mid-argument, with a clean end",
            *_stream_over_socket(client),
        )
    _show_scenario(
        "3. A route that never sends [DONE], on HTTP/2 in memory", *_stream_in_memory([])
    )
    contract = RouteContract.for_route(_BODY["model"], _ROUTE)
    _show_scenario(
        "4. The same route, once an operator has given it a contract",
        *_stream_in_memory([contract]),
    )
    with (
        Provider(Turn(_ANSWER, cut_at_event=4), _ANSWER) as provider,
        Client(provider.base_url, contracts=(), proxy="", retries=1) as client,
    ):
        _show_scenario(
            "5. The truncated stream once more, with retries=1", *_stream_over_socket(client)
        )


def _stream_over_socket(client: Client) -> tuple[list[object], Verdict]:
    with client.stream(_BODY) as stream:
        return list(stream), cast(Verdict, stream.verdict)


def _stream_in_memory(contracts: list[RouteContract]) -> tuple[list[object], Verdict]:
    machine = StreamMachine(Request.streaming(_ROUTE, _BODY), contracts=contracts)
    connection = Http2Connection()
    connection.start(machine)
    server = ScriptedServer(lambda _: Turn(_ANSWER, marker=False), http2=True)
    events: list[object] = [*connection.feed(server.feed(connection.data_to_send()))]
    actions = server.actions()
    while machine.verdict is None:
        events += connection.feed(cast(bytes, next(actions)))
    return events, machine.verdict


def _describe_events(events: list[object]) -> Iterator[tuple[str, str]]:
    name = arguments = ""
    for event in events:
        if isinstance(event, ToolProgress):
            name, arguments = event.name, arguments + event.fragment
        elif isinstance(event, Restarted | Verdict):
            yield "arrived", f"{name} {arguments}"
            arguments = ""
        if isinstance(event, Restarted):
            yield (
                "restarted",
                f"that attempt is discarded ({event.verdict.failure}), and no tool ran",
            )


def _show_scenario(title: str, events: list[object], verdict: Verdict) -> None:
    print_line(title, "bold")
    show_rows(_describe_events(events))
    show_headline(verdict)
    show_rows(
        [*iter_content_rows(verdict, with_text=True), *iter_evidence_rows(verdict.observation)]
    )
    print_line()
