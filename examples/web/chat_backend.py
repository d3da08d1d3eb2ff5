"""A web chat backend that survives a truncation: `python chat_backend.py BASE_URL MODEL PORT`.

POST the user's text to /chat. The response has one JSON line for each update of the page: live
text, live tool arguments, and each tool's result. It needs `pip install aiohttp openai`.
"""

import asyncio
import json
import os
import sys

import openai
from aiohttp import web

from io_bindings.guard import install, override_options
from sse_machine import Restarted, StreamRejected, TextDelta, ToolProgress

PARAMETERS = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
TOOLS = [
    {
        "type": "function",
        "function": {"name": "book_hotel", "parameters": PARAMETERS, "strict": True},
    }
]


async def run_turn(
    client: openai.AsyncOpenAI, model: str, text: str, updates: asyncio.Queue
) -> None:
    def show_event(event: object) -> None:
        match event:
            case TextDelta():
                updates.put_nowait({"text": event.text})
            case ToolProgress():  # for display only: this call may never complete
                updates.put_nowait({"call": event.index, "arguments": event.fragment})
            case Restarted():  # any text that was kept follows at once
                updates.put_nowait({"clear": True})

    messages = [{"role": "user", "content": text}]
    try:
        with override_options(on_event=show_event):
            async with client.chat.completions.stream(
                model=model, messages=messages, tools=TOOLS
            ) as stream:
                completion = await stream.get_final_completion()
        for call in completion.choices[0].message.tool_calls or ():
            updates.put_nowait({"result": f"Booked in {call.function.parsed_arguments['city']}."})
    except StreamRejected, openai.OpenAIError:
        updates.put_nowait({"error": "The model failed, and nothing was booked."})
    finally:
        updates.put_nowait(None)


def main(base_url: str, model: str, port: str) -> None:
    install(retries=5, continue_text=True)
    api_key = os.environ.get("SSE_MACHINE_API_KEY", "unused")
    client = openai.AsyncOpenAI(base_url=base_url, api_key=api_key)

    async def handle_chat(request: web.Request) -> web.StreamResponse:
        text, updates = await request.text(), asyncio.Queue()
        response = web.StreamResponse(headers={"content-type": "application/x-ndjson"})
        await response.prepare(request)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(run_turn(client, model, text, updates))
            while update := await updates.get():
                await response.write(json.dumps(update).encode() + b"\n")
        return response

    app = web.Application()
    app.router.add_post("/chat", handle_chat)
    web.run_app(app, host="127.0.0.1", port=int(port))


if __name__ == "__main__":
    main(*sys.argv[1:])
