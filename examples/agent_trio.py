"""A tool-using agent on trio: `python examples/agent_trio.py BASE_URL MODEL`.

It needs `pip install ".[toolbox,trio]"`.
"""

import os
import sys

import trio

from io_bindings import AsyncClient, Toolbox
from sse_machine import TextDelta

MAX_TURNS = 10
toolbox = Toolbox()


@toolbox.add
async def delete_files(path: str) -> str:
    """Delete a directory and its contents."""
    print(f"[would delete {path!r}]")
    return "deleted"


async def main(base_url: str, model: str) -> None:
    messages = [{"role": "user", "content": "Clear the cache in /srv/tmp/cache."}]
    body = {"model": model, "messages": messages, "tools": toolbox.declarations()}
    async with AsyncClient(base_url, api_key=os.environ.get("SSE_MACHINE_API_KEY")) as client:
        for _ in range(MAX_TURNS):
            async with client.stream(body) as stream:
                async for event in stream:
                    if isinstance(event, TextDelta):
                        print(event.text, end="", flush=True)
            verdict = stream.verdict
            if not verdict.ok:
                sys.exit(f"No tool was run: {verdict.error}")
            if not verdict.tool_calls:
                return print()
            messages += verdict.to_messages() + await toolbox.arun(verdict)
    sys.exit(f"The model was not done after {MAX_TURNS} turns.")


if __name__ == "__main__":
    trio.run(main, *sys.argv[1:])
