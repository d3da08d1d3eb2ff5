"""Drives the real Node clients in `node/`, in one process that lasts for many calls."""

import json
import os
import shutil
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

SOURCES = Path(__file__).with_name("node")
INSTALLED = Path(os.environ.get("SSE_MACHINE_NODE") or SOURCES / "installed").resolve()
NODE = shutil.which("node")
WHAT = "Node 26 with its clients (run tests/io_bindings/proxy/node/install)"

# Each library, with the dialects in which it is tried.
CLIENTS = {
    "openai": ("chat", "responses"),
    "anthropic": ("messages",),
    "ai": ("chat", "responses", "messages", "gemini"),
    "langchain": ("chat", "responses"),
    "agents": ("chat", "responses"),
    "genai": ("gemini", "interactions"),
    "cohere": ("cohere",),
    "ollama": ("ollama",),
    "bedrock": ("converse",),
}
PAIRS = [(client, dialect) for client, dialects in CLIENTS.items() for dialect in dialects]
CALLS = [("delete_files", {"path": "/srv/tmp/cache"}), ("transfer", {"amount": 1500})]


def is_installed():
    return NODE is not None and (INSTALLED / "node_modules").is_dir()


@dataclass
class Outcome:
    calls: list = field(default_factory=list)  # run, or returned by a library that runs none
    text: str = ""
    error: str | None = None
    status: int | None = None


class Node:
    def __init__(self, directory):
        # Node looks for packages beside the script, so the scripts are put beside a link to them.
        for script in SOURCES.glob("*.mjs"):
            shutil.copy(script, directory)
        Path(directory, "node_modules").symlink_to(INSTALLED / "node_modules")
        no_tracing = {"LANGSMITH_TRACING": "false", "OPENAI_AGENTS_DISABLE_TRACING": "1"}
        self._process = subprocess.Popen(
            [NODE, "main.mjs"],
            cwd=directory,
            env={"HOME": str(directory), "AWS_EC2_METADATA_DISABLED": "true", **no_tracing},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            encoding="utf-8",
        )

    def __enter__(self):
        return self

    def __exit__(self, *exc_info):
        self._process.kill()
        self._process.communicate()

    def send_job(self, client, dialect, url, *, streamed=True, on_text=None):
        job = {"client": client, "dialect": dialect, "url": url, "streamed": streamed}
        print(json.dumps(job), file=self._process.stdin, flush=True)
        text = ""
        while "text" in (line := json.loads(self._process.stdout.readline())):
            text += line["text"]
            if on_text:
                on_text(text)
        calls = sorted(map(tuple, line["calls"]), key=lambda call: call[0] or "")
        return Outcome(calls, text, line["error"], line.get("status"))
