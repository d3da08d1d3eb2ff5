"""Makes the files in tests/data/saved again, with the programs that people save traffic with.

It needs curl, chromium and mitmdump on the PATH, vcrpy, cassetter and the tests' packages.
Give it a network with only loopback, so that its ports are free and nothing reaches the internet:

    unshare -rn sh -c 'ip link set lo up && python scripts/save_samples.py'
"""

import asyncio
import json
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import aiohttp
import cassetter
import httpx
import requests
import vcr

from io_bindings.testing import Provider
from sse_machine.testing import Answer, Turn

DIRECTORY = Path(__file__).resolve().parents[1] / "tests/data/saved"
PORT, PROXY_PORT, DEBUG_PORT = 8089, 8090, 8091
ORIGIN = f"http://127.0.0.1:{PORT}"

ANSWER = Answer("Süß * 東京 €", tool_calls=[("pay", {"to": "Zoë"})], piece_size=7)
# Longer than curl's buffer, so that its notes fall inside the events.
LONG = Answer("Süß * 東京 € " * 30, tool_calls=ANSWER.tool_calls, piece_size=14)
CHAT = "/v1/chat/completions"
STREAM = {"model": "m", "stream": True, "messages": [{"role": "user", "content": "Pay Zoë."}]}
# By the name that a request gives in a header: its path, its body and the response.
EXCHANGES = {
    "page": (
        "/",
        None,
        Turn(b"<link rel=icon href=data:,>", headers={"content-type": "text/html"}),
    ),
    "image": ("/a.png", None, Turn(b"\x89PNG\xff\0", headers={"content-type": "image/png"})),
    "embedding": ("/v1/embeddings", {"model": "m", "input": "a"}, Turn(b'{"data":[]}', whole=True)),
    "healthy": (CHAT, STREAM, Turn(ANSWER)),
    "cut": (CHAT, STREAM, Turn(ANSWER, cut_at_event=5)),
    "gzip": ("/v1/messages", STREAM | {"max_tokens": 99}, Turn(ANSWER, gzip=True)),
    "whole": ("/v1/responses", {"model": "m", "input": "Pay."}, Turn(ANSWER, framing="length")),
    "binary": ("/model/m/converse-stream", {"messages": []}, Turn(ANSWER)),
    "refused": (CHAT, STREAM, Turn(status=429)),
    "dropped": (CHAT, STREAM, Turn(ANSWER, cut_at_event=5, ending="dirty", pace=0.05)),
}
TURNS = {name: turn for name, (_, _, turn) in EXCHANGES.items()} | {"long": Turn(LONG, pace=0.01)}


def respond(request):
    return TURNS[request.headers.get("x-sample", "page")]


def send_all(send, **options):
    for name, (path, body, _) in EXCHANGES.items():
        headers = {"x-sample": name, "accept-encoding": "gzip"}
        with suppress(httpx.TransportError, requests.RequestException):
            send("POST" if body else "GET", ORIGIN + path, json=body, headers=headers, **options)


@contextmanager
def running(command, port):
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        try:
            while process.poll() is None:
                with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.2)
            yield
        finally:
            process.terminate()


def save_with_curl(scratch):
    def curl(file, name, *flags, origin=ORIGIN):
        path, body, _ = EXCHANGES.get(name, EXCHANGES["healthy"])
        command = ["curl", "-v", *flags, "-H", f"x-sample: {name}", "--json", json.dumps(body)]
        with (DIRECTORY / file).open("wb") as out:
            subprocess.run([*command, origin + path], stdout=out, stderr=out, cwd=scratch)

    curl("curl-meter.txt", "long")
    curl("curl-include.txt", "healthy", "-siN")
    curl("curl-whole.txt", "whole", "-s")
    curl("curl-gzip.txt", "gzip", "-s", "--compressed")
    curl("curl-dropped.txt", "dropped")
    curl("curl-no-body.txt", "healthy", "-s", "-o", "body")
    with Provider(respond, tls=True, port=PORT + 10) as provider:
        (scratch / "ca.pem").write_bytes(provider.ca_pem)
        trust = ["--cacert", "ca.pem", "--capath", "."]
        curl("curl-http2.txt", "long", "-s", *trust, origin=provider.base_url.removesuffix("/v1"))


EXPORT = """
from mitmproxy import ctx
def response(flow):
    if flow.request.headers["x-sample"] in ("healthy", "gzip"):
        form = "raw" if flow.request.headers["x-sample"] == "gzip" else "raw_response"
        ctx.master.commands.call("export.file", form, flow, f"{DIRECTORY}/mitmproxy-{form}.txt")
"""


def save_with_mitmproxy(scratch):
    (scratch / "export.py").write_text(f"DIRECTORY = {str(DIRECTORY)!r}{EXPORT}")
    command = ["mitmdump", "--listen-host", "127.0.0.1", "-p", str(PROXY_PORT)]
    command += ["--set", f"confdir={scratch}", "--set", f"hardump={DIRECTORY}/mitmproxy.har"]
    command += ["-w", DIRECTORY / "mitmproxy.flows", "-s", scratch / "export.py"]
    with running(command, PROXY_PORT):
        send_all(httpx.request, proxy=f"http://127.0.0.1:{PROXY_PORT}")


def save_with_vcrpy(scratch):
    for file, send, options in [
        ("vcrpy-requests.yaml", requests.request, {}),
        ("vcrpy-httpx.yaml", httpx.request, {}),
        ("vcrpy-decoded.yaml", requests.request, {"decode_compressed_response": True}),
    ]:
        with vcr.use_cassette(scratch / file, record_mode="all", **options):
            send_all(send)
        (DIRECTORY / file).write_bytes((scratch / file).read_bytes())
    # The JSON serializer takes no binary bodies.
    with vcr.use_cassette(scratch / "vcrpy.json", serializer="json"):
        requests.post(ORIGIN + CHAT, json=STREAM, headers={"x-sample": "healthy"})
    (DIRECTORY / "vcrpy.json").write_bytes((scratch / "vcrpy.json").read_bytes())


def save_with_cassetter(scratch):
    for file in "cassetter.yaml", "cassetter.toml":
        with cassetter.use_cassette(scratch / file, record_mode="all"):
            send_all(requests.request)
        (DIRECTORY / file).write_bytes((scratch / file).read_bytes())


FETCH = """(async () => {
  for (const [name, path, body] of %s) {
    const post = body ? {method: "POST", body: JSON.stringify(body)} : {};
    const reader = (await fetch(path, {headers: {"x-sample": name}, ...post})).body.getReader();
    try { while (!(await reader.read()).done); } catch {}
  }
})()"""
# What "Export HAR" in the Network panel runs.
WRITE_HAR = """(async () => {
  const [{Writer}, {NetworkLog}, {Progress}] = await Promise.all(
    ["models/har/har", "models/logs/logs", "core/common/common"].map(m => import(`./${m}.js`)));
  let text = "";
  const file = {write: async piece => { text += piece; }, close: async () => {}};
  const requests = NetworkLog.NetworkLog.instance().requests();
  await Writer.Writer.write(file, requests, {sanitize: true}, new Progress.ProgressProxy());
  return text;
})()"""


async def drive_chromium():
    debugger = f"http://127.0.0.1:{DEBUG_PORT}"
    async with aiohttp.ClientSession() as http:

        async def open_tab(url):
            async with http.put(f"{debugger}/json/new?{url}") as response:
                address = (await response.json())["webSocketDebuggerUrl"]
            await asyncio.sleep(10)
            return address

        async def evaluate(address, code):
            options = {"expression": code, "awaitPromise": True}
            async with http.ws_connect(address) as tab:
                await tab.send_json({"id": 1, "method": "Runtime.evaluate", "params": options})
                result = (await tab.receive_json())["result"]
            assert "exceptionDetails" not in result, result
            return result["result"].get("value")

        page = await open_tab(ORIGIN)
        tools = await open_tab(f"{debugger}/devtools/inspector.html?{page.replace('://', '=')}")
        listed = [(name, path, body) for name, (path, body, _) in EXCHANGES.items()]
        await evaluate(page, FETCH % json.dumps(listed))
        await asyncio.sleep(2)
        return await evaluate(tools, WRITE_HAR)


def save_with_chromium(scratch):
    command = ["chromium", "--headless", "--no-sandbox", "--disable-gpu", "--no-first-run"]
    command += ["--disable-background-networking", "--disable-component-update"]
    command += [f"--user-data-dir={scratch}/profile", f"--remote-debugging-port={DEBUG_PORT}"]
    with running([*command, f"--remote-allow-origins=http://127.0.0.1:{DEBUG_PORT}"], DEBUG_PORT):
        (DIRECTORY / "chromium.har").write_text(asyncio.run(drive_chromium()), "utf-8")


if __name__ == "__main__":
    for program in sys.argv[1:] or ["curl", "mitmproxy", "vcrpy", "cassetter", "chromium"]:
        scratch = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        with Provider(respond, port=PORT), scratch:
            globals()[f"save_with_{program}"](Path(scratch.name))
