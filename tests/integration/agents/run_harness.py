"""Runs one agent under `sse-machine run`, in a namespace where providers' names are loopback.

The namespace has a hosts file and a certificate authority of its own. So an agent keeps its real
URLs, and the one scripted provider sees which host each key was sent to.
"""

import json
import ssl
import subprocess
from compression import zstd
from dataclasses import dataclass, field, replace
from functools import partial

import trustme

from io_bindings.testing import Provider, ReceivedRequest
from sse_machine.testing import Turn
from tests.integration.agents.agents import FAKE_KEY
from tests.integration.agents.harness import CLI, call_isolated, configure_home
from tests.integration.agents.model import ScriptedModel
from tests.integration.agents.scenarios import SCENARIOS

GATEWAY_HOST = "gateway.example"
HOSTS = (
    *("api.openai.com", "chatgpt.com", "api.anthropic.com", "generativelanguage.googleapis.com"),
    *("dashscope.aliyuncs.com", GATEWAY_HOST),
)
_CHATGPT_ACCOUNTS = {
    "accounts": [
        {
            "id": "a",
            "workspace_backend_origin": "https://chatgpt.com",
            "account_routing_override": "NO_CONSTRAINT",
        }
    ]
}
RUN = (*CLI, "run", "--")


@dataclass(frozen=True)
class RunOutcome:
    is_finished: bool
    has_run_malformed_call: bool
    requests: list[ReceivedRequest] = field(repr=False)
    is_configuration_intact: bool
    output: str = field(repr=False)

    def find_key_hosts(self, key=FAKE_KEY):
        """Return each host that received `key`."""
        return {each.headers["host"] for each in self.requests if key in str(dict(each.headers))}


class NamedProvider(Provider):
    def __init__(self, respond, authority):
        self._authority = authority
        super().__init__(respond, tls=True, port=443)

    def _make_certificate(self, http2):
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        self._authority.issue_cert(*HOSTS).configure_cert(context)
        return context


def run_with_real_hosts(agent, scenario_name, launcher=RUN):
    """A name in `agent.files` that starts with `project/` is in the working directory."""
    return call_isolated(run_job, agent, scenario_name, launcher)


def respond_to_request(model, request):
    """Under a ChatGPT sign-in, Codex asks for its workspace's host, and compresses requests."""
    if request.target.endswith("/accounts/check"):
        return Turn(json.dumps(_CHATGPT_ACCOUNTS).encode())
    if request.headers.get("content-encoding") != "zstd":
        return model.respond(request)
    turn = model.respond(replace(request, content=zstd.decompress(request.content)))
    return turn if isinstance(turn, Turn) else Turn(turn.stream("responses"))


def run_job(directory, agent, scenario_name, launcher):
    home_directory = directory / "home"
    (working_directory := home_directory / "project").mkdir(parents=True)
    (hosts_path := directory / "hosts").write_text(f"127.0.0.1 localhost {' '.join(HOSTS)}\n")
    subprocess.run(["mount", "--bind", hosts_path, "/etc/hosts"], check=True)
    (authority := trustme.CA()).cert_pem.write_to_path(authority_path := directory / "ca.pem")
    environment = configure_home(agent, f"https://{GATEWAY_HOST}", home_directory)
    environment |= dict.fromkeys(("NODE_EXTRA_CA_CERTS", "SSL_CERT_FILE"), str(authority_path))
    model = ScriptedModel(agent, SCENARIOS[scenario_name], working_directory)

    with NamedProvider(partial(respond_to_request, model), authority) as provider:
        process = subprocess.run(
            ["timeout", "100", *launcher, *agent.build_command()],
            cwd=working_directory,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
    return RunOutcome(
        is_finished=process.returncode == 0 and model.is_job_finished(),
        has_run_malformed_call=model.has_run_malformed_call(),
        requests=list(provider.requests),
        is_configuration_intact=all(
            b"127.0.0.1" not in (home_directory / name).read_bytes() for name in agent.files
        ),
        output=process.stdout,
    )
