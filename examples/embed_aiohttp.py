"""The machine inside another HTTP stack: `python examples/embed_aiohttp.py BASE_URL MODEL`."""

import asyncio
import os
import sys

import aiohttp

from sse_machine import Failure, Request, ResponseHead, StreamMachine, Verdict

PARAMETERS = {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]}
TOOLS = [{"type": "function", "function": {"name": "delete_files", "parameters": PARAMETERS}}]


async def call(session: aiohttp.ClientSession, request: Request) -> Verdict:
    machine = StreamMachine(request)
    try:
        post = session.post(request.url, headers=request.http_headers, data=request.content)
        async with post as response:
            head = ResponseHead(
                response.status,
                f"{response.version.major}.{response.version.minor}",
                response.raw_headers,
                redirected=bool(response.history),
                decoded=True,  # aiohttp decompresses gzip itself
            )
            machine.begin(head)
            async for data in response.content.iter_any():
                machine.feed(data)  # returns the events, for a caller that shows them
                if machine.verdict:
                    break
            machine.end()  # reached only if aiohttp found the framing complete
    except TimeoutError:
        machine.fail(Failure.TIMEOUT)
    except aiohttp.ClientConnectorError:
        machine.fail(Failure.CONNECT_ERROR)
    except aiohttp.ClientError:
        machine.fail(Failure.READ_ERROR)
    finally:
        machine.cancel()  # like the others, it does nothing once there is a verdict
    return machine.verdict


async def main(base_url: str, model: str) -> None:
    messages = [{"role": "user", "content": "Clear the cache in /srv/tmp/cache."}]
    body = {"model": model, "messages": messages, "tools": TOOLS}
    request = Request.streaming(base_url, body, api_key=os.environ.get("SSE_MACHINE_API_KEY"))
    async with aiohttp.ClientSession() as session:
        verdict = await call(session, request)
    if not verdict.ok:
        sys.exit(f"No tool was run: {verdict.error}")
    for tool_call in verdict.tool_calls:
        print(f"[would delete {tool_call.arguments['path']!r}]")


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
