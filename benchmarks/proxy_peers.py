"""Starts each proxy as one process on loopback, in front of one upstream, with no request log.

nginx is taken from the system. For the others, run `benchmarks/install-proxy-peers DIR`, and
set `SSE_MACHINE_PROXY_PEERS=DIR`.
"""

import json
import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from tests.programs import reserve_port

_NGINX = """
daemon off; master_process off; pid nginx.pid; events {{}}
http {{
    access_log off; client_body_temp_path t1; proxy_temp_path t2;
    fastcgi_temp_path t3; uwsgi_temp_path t4; scgi_temp_path t5;
    upstream provider {{ server {upstream}; keepalive 8; }}
    server {{
        listen 127.0.0.1:{port};
        proxy_buffering off; proxy_http_version 1.1; proxy_set_header connection "";
        location / {{ proxy_pass http://provider; }}
    }}
}}"""
# Portkey has no setting for its address, and would listen on every interface.
_ON_LOOPBACK = """
const { prototype } = require("node:net").Server, { listen } = prototype;
prototype.listen = function (port, _, ready) {
    return listen.call(this, port, "127.0.0.1", ready);
};
"""
# What LiteLLM fetches from the internet, unless it is told to use its own copy.
_DOWNLOADS = "MODEL_COST_MAP ANTHROPIC_BETA_HEADERS AUTOROUTER_PRESETS BLOG_POSTS POLICY_TEMPLATES"
_START_TIMEOUT_SECONDS = 300


@dataclass
class Launch:
    """`{port}` in the command or in a file stands for the port to listen on."""

    name: str
    command: list[str]
    files: dict[str, str] = field(default_factory=dict)
    variables: dict[str, str] = field(default_factory=dict)
    headers: dict[str, str] = field(default_factory=dict)  # that each request needs


def ours(upstream: str, authority: str, *flags: str) -> Launch:
    main = "from io_bindings._cli import main; main()"
    options = ["--upstream", upstream, "--listen", "127.0.0.1:{port}", *flags]
    variables = {"SSL_CERT_FILE": authority, "PYTHONPATH": os.pathsep.join(sys.path)}
    return Launch("sse-machine", [sys.executable, "-c", main, "proxy", *options], {}, variables)


def nginx(upstream: str) -> Launch | None:
    program = shutil.which("nginx", path=f"{os.environ['PATH']}{os.pathsep}/usr/sbin")
    if not program:
        return None
    version = subprocess.run([program, "-v"], capture_output=True, text=True, check=True).stderr
    config = _NGINX.format(upstream=upstream.removeprefix("http://"), port="{port}")
    command = [program, "-p", ".", "-e", "error.log", "-c", "nginx.conf"]
    return Launch(f"nginx {version.partition('/')[2].split()[0]}", command, {"nginx.conf": config})


def portkey(upstream: str) -> Launch | None:
    package = _installed("node_modules/@portkey-ai/gateway")
    node = shutil.which("node")
    if not (package and node):
        return None
    version = json.loads((package / "package.json").read_text())["version"]
    script = str(package / "build/start-server.js")
    return Launch(
        f"Portkey {version}",
        [str(node), "--require", "./loopback.cjs", script, "--headless", "--port={port}"],
        {"loopback.cjs": _ON_LOOPBACK},
        {"NODE_ENV": "production"},
        {"x-portkey-provider": "openai", "x-portkey-custom-host": f"{upstream}/v1"},
    )


def litellm(upstream: str) -> Launch | None:
    if not (venv := _installed("venv")):
        return None
    version = next(venv.glob("lib/*/site-packages/litellm-*.dist-info")).stem.partition("-")[2]
    route = {"model": "openai/*", "api_base": f"{upstream}/v1", "api_key": "unused"}
    config = {"model_list": [{"model_name": "*", "litellm_params": route}]}
    options = ["--config", "config.yaml", "--host", "127.0.0.1", "--port", "{port}"]
    key = f"sk-{secrets.token_hex(32)}"  # it does not start without one
    local = {f"LITELLM_LOCAL_{name}": "True" for name in _DOWNLOADS.split()}
    return Launch(
        f"LiteLLM {version}",
        [str(venv / "bin/litellm"), *options],
        {"config.yaml": json.dumps(config)},
        {"LITELLM_LOG": "ERROR", "LITELLM_MASTER_KEY": key, **local},
        {"authorization": f"Bearer {key}"},
    )


def _installed(path: str) -> Path | None:
    directory = os.environ.get("SSE_MACHINE_PROXY_PEERS")
    return (
        Path(directory, path).absolute() if directory and Path(directory, path).exists() else None
    )


@dataclass
class Running:
    port: int
    pid: int = 0
    headers: dict[str, str] = field(default_factory=dict)

    def cpu_seconds(self) -> float:
        """Of all its threads. The number is how Linux names another process's CPU clock."""
        return time.clock_gettime(~self.pid << 3 | 2)

    def megabytes(self, kind: str) -> float:
        status = Path(f"/proc/{self.pid}/status").read_text()
        return int(status.partition(f"{kind}:")[2].split()[0]) * 1024 / 1e6

    def descriptors(self) -> int:
        return len(os.listdir(f"/proc/{self.pid}/fd"))


@contextmanager
def start(launch: Launch) -> Iterator[Running]:
    with (
        reserve_port() as port,
        tempfile.TemporaryDirectory() as home,
        open(Path(home, "output"), "w+") as output,
    ):
        for name, text in launch.files.items():
            Path(home, name).write_text(text.replace("{port}", str(port)))
        command = [word.replace("{port}", str(port)) for word in launch.command]
        variables = {"HOME": home, **launch.variables}
        with subprocess.Popen(
            command, cwd=home, env=variables, stdout=output, stderr=output
        ) as process:
            try:
                deadline = time.monotonic() + _START_TIMEOUT_SECONDS
                while not _is_listening(port):
                    if process.poll() is not None or time.monotonic() > deadline:
                        output.seek(0)
                        raise RuntimeError(f"{launch.name} did not start:\n{output.read()[-2000:]}")
                    time.sleep(0.02)
                yield Running(port, process.pid, launch.headers)
            finally:
                process.kill()


def _is_listening(port: int) -> bool:
    with socket.socket() as sock:
        return sock.connect_ex(("127.0.0.1", port)) == 0
