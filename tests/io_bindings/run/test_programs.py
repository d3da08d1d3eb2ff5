"""Real programs under `sse-machine run`, against a provider that truncates a call."""

import json
import os
import subprocess
import urllib.request

import pytest

from io_bindings import Ledger
from io_bindings.testing import Provider
from sse_machine.testing import Answer, Turn
from tests.drivers import wait_until
from tests.programs import find_program, reserve_port
from tests.support import BODY, CALLS, REFUSING_URL

VALID = Answer(tool_calls=CALLS)
TRUNCATED = Turn(VALID, cut_at_event=-4)
RECOVERED = "2 responses validated: 1 valid, 1 rejected (1 missing_end_marker). 1 call recovered"
NODE_SCRIPT = """
const response = await fetch(`${process.env.OPENAI_BASE_URL}/chat/completions`, {
  method: "POST",
  headers: { authorization: "Bearer key" },
  body: JSON.stringify({ model: "m", messages: [], stream: true }),
});
console.log((await response.text()).includes("[DONE]"));
"""
PYTHON_FUNCTION = f"""
import json, os, urllib.request

def call_model(base_url):
    body = json.dumps({BODY | {"stream": True}}).encode()
    with urllib.request.urlopen(base_url + "/chat/completions", body) as response:
        return b"[DONE]" in response.read()
"""


@pytest.fixture
def provider():
    with Provider(TRUNCATED, VALID) as provider:
        yield provider


@pytest.mark.parametrize("source", ["variable", "flag"])
def test_a_node_script_is_protected(run_cli, provider, source):
    origin = provider.base_url.removesuffix("/v1")
    result = run_cli(
        *(("--upstream", origin) if source == "flag" else ()),
        *("--", find_program("node"), "-e", NODE_SCRIPT),
        environment={"OPENAI_BASE_URL": provider.base_url} if source == "variable" else {},
    )
    assert result.stdout == "true\n" and RECOVERED in result.stderr
    assert [each.headers["authorization"] for each in provider.requests] == ["Bearer key"] * 2


def test_a_redirected_request_skips_the_forward_proxy(run_cli, python, provider):
    """Only the proxy may know of NO_PROXY's entry for the upstream: the command gets 127.0.0.1."""
    url = provider.base_url.replace("127.0.0.1", "localhost")
    variables = {"OPENAI_BASE_URL": url, "http_proxy": REFUSING_URL, "no_proxy": "localhost"}
    script = PYTHON_FUNCTION + "print(call_model(os.environ['OPENAI_BASE_URL']))"
    assert run_cli("--", python, "-c", script, environment=variables).stdout == "True\n"


@pytest.mark.parametrize("flags", [(), ("-I",)])
def test_a_python_script_with_a_constant_url_is_protected(
    run_cli, python, provider, tmp_path, flags
):
    script = PYTHON_FUNCTION + f"os.chdir('/'); print(call_model({provider.base_url!r}))"
    result = run_cli("--ledger", "calls.sqlite", "--", python, *flags, "-c", script)
    assert result.stdout == "True\n" and RECOVERED in result.stderr
    assert "call rejected" not in result.stderr
    assert "call rejected" in next(tmp_path.glob("*.log")).read_text()
    with Ledger(tmp_path / "calls.sqlite") as ledger:
        assert sorted(each.state for each in ledger.records()) == ["rejected", "released"]


@pytest.mark.parametrize("own_guard", ["", "from io_bindings.guard import *; install(retries=2)\n"])
def test_a_response_is_retried_in_one_place(run_cli, python, own_guard):
    script = own_guard + PYTHON_FUNCTION + "print(call_model(os.environ['OPENAI_BASE_URL']))"
    with Provider(TRUNCATED) as provider:
        variables = {"OPENAI_BASE_URL": provider.base_url}
        result = run_cli("--", python, "-c", script, environment=variables)
    assert len(provider.requests) == 3 and result.stdout != "True\n"
    assert "3 responses validated: 0 valid, 3 rejected" in result.stderr


def test_boto3_is_protected_and_not_redirected(run_cli, python):
    script = """
import boto3
client = boto3.client("bedrock-runtime")
events = client.converse_stream(modelId="m", messages=[])["stream"]
print(sum("messageStop" in event for event in events))
"""
    with Provider(Turn(VALID, cut_at_event=-3), VALID) as provider:
        variables = {
            **dict.fromkeys(("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"), "key"),
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_ENDPOINT_URL_BEDROCK_RUNTIME": provider.base_url.removesuffix("/v1"),
        }
        result = run_cli("--", python, "-c", script, environment=variables)
    assert result.stdout == "1\n" and "1 call recovered" in result.stderr
    assert all("via" not in each.headers for each in provider.requests)


def test_a_gunicorn_worker_is_protected(start_cli, python, provider, tmp_path):
    application = f"""
def app(environ, start_response):
    start_response("200 OK", [])
    return [str(call_model({provider.base_url!r})).encode()]
"""
    (tmp_path / "web.py").write_text(PYTHON_FUNCTION + application)
    with reserve_port() as port:
        process = start_cli("run", "--", python, "-m", "gunicorn", f"-b127.0.0.1:{port}", "web:app")
        wait_until(lambda: "Listening" in process.stderr.readline(), 60)
        with urllib.request.urlopen(f"http://127.0.0.1:{port}") as response:
            assert response.read() == b"True"
    process.terminate()
    assert RECOVERED in process.communicate()[1] and process.returncode == 0


def test_observing_is_not_called_protection(run_cli, python, provider):
    script = PYTHON_FUNCTION + f"print(call_model({provider.base_url!r}))"
    result = run_cli("--observe", "--", python, "-c", script)
    assert result.stdout == "False\n" and "1 response only observed, and NOT" in result.stderr
    assert "protecting" not in result.stderr and "validated" not in result.stderr


def test_an_unguarded_request_is_in_the_summary(run_cli, provider):
    script = 'curl -s -d \'{"stream": true}\' "$OPENAI_BASE_URL/generate"'
    result = run_cli("--", "sh", "-c", script, environment={"OPENAI_BASE_URL": provider.base_url})
    assert "passing unguarded" in result.stderr and "NOTHING was protected" in result.stderr


def test_the_port_serves_only_the_upstreams(run_cli, provider):
    with Provider(VALID) as other:
        ports = [each.base_url.split(":")[2].removesuffix("/v1") for each in (provider, other)]
        url = f"${{OPENAI_BASE_URL/~{ports[0]}/\\~{ports[1]}}}".replace("/~", "/\\~")
        script = f"curl -s -w '%{{http_code}}' {url}/models"
        result = run_cli("bash", "-c", script, environment={"OPENAI_BASE_URL": provider.base_url})
    assert result.stdout == "404" and not other.requests and not provider.requests


def test_a_sitecustomize_module_still_runs(run_cli, python, provider, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.is_customized = True")
    script = (
        PYTHON_FUNCTION + f"import sys; print(sys.is_customized, call_model({provider.base_url!r}))"
    )
    result = run_cli("--", python, "-c", script, environment={"PYTHONPATH": str(tmp_path)})
    assert result.stdout == "True True\n"


def test_an_interpreter_exits_if_the_guard_cannot_load(python, tmp_path):
    variables = os.environ | {"SSE_MACHINE_RUN": str(tmp_path)}
    result = subprocess.run([python, "-c", "print(1)"], env=variables, capture_output=True)
    assert (result.returncode, result.stdout) == (125, b"")
    assert b"the guard cannot load" in result.stderr


def test_the_hook_imports_nothing_outside_a_run_and_no_core_inside(run_cli, python):
    script = "import sys; print(*sys.modules)"
    outside = subprocess.check_output([python, "-c", script], text=True).split()
    assert not {"io_bindings", "sse_machine", "pkgutil", "re"} & set(outside)
    inside = run_cli("--", python, "-c", script).stdout.split()
    assert "io_bindings.guard" in inside and "sse_machine._dialects" not in inside


@pytest.mark.parametrize(
    ("headers", "expected_text"),
    [("{}", RECOVERED), ("{ authorization: 'AWS4-HMAC-SHA256 x' }", "NOT protected: it is signed")],
)
def test_the_fetch_hook_keeps_the_url_of_a_request(
    run_cli, provider, tmp_path, headers, expected_text
):
    """The script has an agent's name and directory, and a URL that no variable gives."""
    (script := tmp_path / "gemini-cli" / "gemini").parent.mkdir()
    body = "JSON.stringify({ model: 'm', messages: [], stream: true })"
    options = f"{{ method: 'POST', headers: {headers}, body: {body} }}"
    request = f"'{provider.base_url}/chat/completions?a=1', {options}"
    script.write_text(
        f"#!{find_program('node')}\nfetch(new Request({request})).then((r) => r.text());"
    )
    script.chmod(0o755)
    errors = run_cli("--", script).stderr
    assert expected_text in errors and "has not loaded" not in errors
    assert {each.target for each in provider.requests} == {"/v1/chat/completions?a=1"}


def test_an_agent_that_does_not_load_the_fetch_hook_is_reported_while_it_runs(start_cli, tmp_path):
    (script := tmp_path / "pi").write_text("#!/bin/sh\nread line")
    script.chmod(0o755)
    process, warning = start_cli("run", "--", script), "pi is NOT protected: it has not loaded"
    lines = [process.stderr.readline() for _ in range(3)]
    assert "protecting pi" in lines[0] and warning in lines[2]
    assert process.poll() is None and warning in process.communicate("\n")[1]


@pytest.mark.parametrize(
    ("flags", "variable", "expected_status"),
    [
        ("-A claude-cli/2", "", "200"),
        ("-H 'x-claude-code-session-id: 1'", "", "200"),
        ("-H 'x-api-key: sk-ant-1'", "", "403"),
        ("", "", "403"),
        ("-H 'x-api-key: other'", "ANTHROPIC_BASE_URL", "200"),
    ],
)
def test_an_added_base_url_serves_a_gateway_to_claude_code_alone(
    run_cli, tmp_path, flags, variable, expected_status
):
    """Without `run`, only a descendant that inherits the user's own variable would send there."""
    command = f"curl -s -o /dev/null -w '%{{http_code}}' {flags} $ANTHROPIC_BASE_URL/v1/models"
    (script := tmp_path / "claude").write_text(f"#!/bin/sh\n{command}")
    script.chmod(0o755)
    with Provider(Turn(b"{}")) as provider:
        origin = provider.base_url.removesuffix("/v1")
        environment = {variable: origin} if variable else {}
        result = run_cli("--upstream", origin, "--", script, environment=environment)
    assert (result.stdout, bool(provider.requests)) == (expected_status, expected_status == "200")
    assert ("was refused" in result.stderr) == (expected_status == "403")


def test_a_new_key_is_refused_once_the_configured_provider_has_changed(run_cli, tmp_path):
    """Claude Code reloads a settings file, where `--settings` overrides the URL but not the key."""
    (script := tmp_path / "claude").write_text("""#!/bin/sh
url=$(echo "$2" | grep -o 'http[^"]*')
send() { curl -s -o /dev/null -w '%{http_code} ' -H "authorization: Bearer $1" $url/v1/models; }
send first; send refreshed
echo '{"env": {"ANTHROPIC_BASE_URL": "https://other.example"}}' > .claude/settings.json
send other; send first
""")
    script.chmod(0o755)
    (tmp_path / ".claude").mkdir()
    with Provider(Turn(b"{}")) as provider:
        settings = {"env": {"ANTHROPIC_BASE_URL": provider.base_url.removesuffix("/v1")}}
        (tmp_path / ".claude/settings.json").write_text(json.dumps(settings))
        result = run_cli("--", script)
    assert result.stdout == "200 200 403 200 " and "Restart `sse-machine run`" in result.stderr
    assert "Bearer other" not in [each.headers["authorization"] for each in provider.requests]


def test_a_subinterpreter_keeps_its_http_requests_and_is_reported(run_cli, python, provider):
    inner = PYTHON_FUNCTION + f"print(call_model({provider.base_url!r}), flush=True)"
    script = f"from concurrent import interpreters; interpreters.create().exec({inner!r})"
    result = run_cli("--", python, "-c", script)
    assert result.stdout == "False\n" and "a subinterpreter was NOT guarded" in result.stderr


def test_the_claude_agent_sdk_is_redirected_to_the_url_of_its_options(
    run_cli, python, provider, tmp_path
):
    """The real package has an executable of 200 MB, so this has only its transport's interface."""
    (directory := tmp_path / "claude_agent_sdk/_internal/transport").mkdir(parents=True)
    (directory / "subprocess_cli.py").write_text(f"""{PYTHON_FUNCTION}
class SubprocessCLITransport:
    async def connect(self):
        print(call_model(self._options.env["ANTHROPIC_BASE_URL"]))
""")
    script = f"""
import asyncio, dataclasses
from claude_agent_sdk._internal.transport.subprocess_cli import SubprocessCLITransport
transport = SubprocessCLITransport()
Options = dataclasses.make_dataclass("Options", ["env", "cwd", "settings"])
transport._options = Options({{"ANTHROPIC_BASE_URL": {provider.base_url!r}}}, None, None)
asyncio.run(transport.connect())
"""
    result = run_cli("--", python, "-c", script)
    assert result.stdout == "True\n" and "Warning" not in result.stderr
    assert ["via" in each.headers for each in provider.requests] == [True, True]
