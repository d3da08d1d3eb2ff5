"""How `sse-machine replay` grows with a file of traffic."""

import json
import os
import subprocess
import tempfile
from collections.abc import Iterator

from sse_machine.testing import Answer

from .harness import COMMAND_WITH_PEAK, measured

_URL = "https://api.example.com/v1/chat/completions"
_SENT = json.dumps({"model": "m", "stream": True, "messages": [{"content": "x" * 4000}]})
_BODY = Answer("word " * 160, tool_calls=[("pay", {"amount": 1500})]).stream().decode()
_HEADERS = {f"x-header-{number}": "a value of some length" for number in range(15)}


def _har() -> tuple[str, str, str]:
    headers = [{"name": name, "value": value} for name, value in _HEADERS.items()]
    request = {"method": "POST", "url": _URL, "headers": headers, "postData": {"text": _SENT}}
    response = {"status": 200, "headers": headers, "content": {"text": _BODY}}
    entry = json.dumps({"request": request, "response": response})
    return '{"log": {"entries": [', f"{entry},", f"{entry}]}}}}"


def _cassette() -> tuple[str, str, str]:
    headers = {name: [value] for name, value in _HEADERS.items()}
    request = {"method": "POST", "uri": _URL, "headers": headers, "body": _SENT}
    response = {"status": {"code": 200}, "headers": headers, "body": {"string": _BODY}}
    entry = f"- request: {json.dumps(request)}\n  response: {json.dumps(response)}\n"
    return "interactions:\n", entry, entry


def _cost(parts: tuple[str, str, str], size: float) -> tuple[float, float]:
    """The command's CPU seconds and peak megabytes, for a file of about `size` bytes."""
    opening, entry, closing = parts
    with tempfile.NamedTemporaryFile("w") as file:
        file.writelines([opening, *[entry] * int(size / len(entry)), closing])
        file.flush()
        before = os.times()
        command = [*COMMAND_WITH_PEAK, "replay", file.name]
        run = subprocess.run(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, check=True)
    after = os.times()
    user = after.children_user - before.children_user
    return user + after.children_system - before.children_system, int(run.stderr) / 1024


def rows(share: float) -> Iterator[str]:
    for name, parts in (("HAR file", _har()), ("cassette", _cassette())):
        for size in (10 * share, 100 * share) if share == 1 else (10 * share,):
            seconds, megabytes = _cost(parts, size * 1e6)
            yield measured(f"CPU to replay a {name} of {size:g} MB", seconds, "s")
            yield measured("Its peak memory", megabytes, "MiB")
