"""The proxy's options as environment variables."""

import inspect
import subprocess

import pytest

from io_bindings._cli import proxy_server
from io_bindings._cli.proxy import proxy as proxy_command
from sse_machine import Policy
from tests.io_bindings.proxy.support import MAIN, TIMEOUT_SECONDS

URL = "http://127.0.0.1:1"  # nothing is ever sent to it
REQUIRED = {"upstream": URL, "listen": "0"}
# Each option's value as a variable, and the equivalent flags.
EQUIVALENTS = {
    "upstream": (f"a={URL}, b={URL}/b", ["--upstream", f"a={URL}", "--upstream", f"b={URL}/b"]),
    "config": ("proxy.toml", ["--config", "proxy.toml"]),
    "listen": ("127.0.0.2:0", ["--listen", "127.0.0.2:0"]),
    "observe": ("true", ["--observe"]),
    "retries": (" 2\r", ["--retries", 2]),
    "correct": ("1", ["--correct"]),
    "continue_text": ("Yes", ["--continue-text"]),
    "hold": ("ALL", ["--hold", "all"]),
    "unjudged": ("refuse", ["--unjudged", "refuse"]),
    "strict": ("TRUE", ["--strict"]),
    "complete_text": ("on", ["--complete-text"]),
    "marker_alone": ("True", ["--marker-alone"]),
    "no_parsed_calls": ("true", ["--no-parsed-calls"]),
    "ledger": ("my calls.db", ["--ledger", "my calls.db"]),
    "stop_on": ("none", ["--stop-on", "none"]),
    "record_rejected": ("123", ["--record-rejected", "123"]),
    "workers": ("3", ["--workers", 3]),
    "max_calls": ("9", ["--max-calls", 9]),
    "websocket": ("off", ["--no-websocket"]),
    "drain_seconds": ("1.5", ["--drain-seconds", 1.5]),
    "log_format": ("json", ["--log-format", "json"]),
    "verbose": ("true", ["--verbose"]),
}


@pytest.fixture
def load_plan(cli, monkeypatch):
    """Return the plan and the listener's host, or the command's error message."""

    def load_plan(*flags, **variables):
        results = []
        monkeypatch.setattr(
            proxy_server, "serve", lambda plan, sock: results.append((plan, sock.getsockname()[0]))
        )
        environment = {
            f"SSE_MACHINE_PROXY_{name.upper()}": value
            for name, value in (REQUIRED | variables).items()
        }
        result = cli("proxy", *flags, env=environment)
        assert result.exit_code == (0 if results else 2)
        return results[0] if results else result.output

    return load_plan


def test_every_option_has_a_variable_that_equals_its_flag(load_plan, tmp_path):
    assert EQUIVALENTS.keys() == inspect.signature(proxy_command).parameters.keys() - {"context"}
    (tmp_path / "proxy.toml").write_text("retries = 7")
    default = load_plan()
    for option, (value, flags) in EQUIVALENTS.items():
        assert load_plan(**{option: value}) == load_plan(*flags) != default, option
    assert load_plan(**dict.fromkeys(EQUIVALENTS.keys() - REQUIRED, "")) == default


def test_a_flag_overrides_a_variable_which_overrides_the_file(load_plan, tmp_path):
    text = f'retries = 1\nstrict = true\n[upstreams.a]\nurl = "{URL}"\nretries = 2'
    (tmp_path / "proxy.toml").write_text(text)

    def load_options(*flags, **variables):
        plan, _ = load_plan(*flags, config="proxy.toml", upstream="", **variables)
        return plan.upstreams["a"].options

    assert (load_options().retries, load_options(retries="3").retries) == (2, 3)
    assert load_options("--retries", 0, retries="invalid").retries == 0
    assert load_options().policy == Policy.strict()
    assert load_options(strict="false").policy == Policy()
    assert load_options("--strict", strict="false").policy == Policy.strict()


def test_an_invalid_value_gets_an_error_that_names_its_variable(load_plan, tmp_path):
    (tmp_path / "file").write_text("neither a directory nor a database")
    for option, value in [
        *(("upstream", each) for each in ("ftp://host", f"{URL},{URL}", ",")),
        *(("drain_seconds", each) for each in ("30s", "-1", "nan", "inf", "1e9")),
        *(("retries", each) for each in ("two", "-1", "1.5", '"2"')),
        *(("stop_on", each) for each in ("timeout", "none,timeout", "boredom")),
        *((name, "file") for name in ("config", "ledger", "record_rejected")),
        *((name, "0") for name in ("workers", "max_calls")),
        *((name, "maybe") for name in ("observe", "hold", "unjudged", "log_format", "listen")),
    ]:
        message = load_plan(**{option: value})
        assert f"SSE_MACHINE_PROXY_{option.upper()}" in message, (option, value)
        assert message.count("SSE_MACHINE_PROXY_") == 1, message
    assert "SSE_MACHINE" not in load_plan("--hold", "maybe", hold="all")


def test_a_misspelled_variable_gets_a_warning_and_those_of_kubernetes_do_not(load_plan, caplog):
    load_plan(retrys="1", port="tcp://127.0.0.1:8787", service_host="127.0.0.1")
    assert caplog.messages == [
        "the variable SSE_MACHINE_PROXY_RETRYS is ignored: did you mean SSE_MACHINE_PROXY_RETRIES?"
    ]


def test_run_ignores_the_variables_and_its_command_inherits_them(monkeypatch, tmp_path):
    monkeypatch.setenv("SSE_MACHINE_PROXY_OBSERVE", "true")
    monkeypatch.setenv("SSE_MACHINE_PROXY_WORKERS", "4")
    command = [*MAIN, "run", "--upstream", URL, "--", "printenv", "SSE_MACHINE_PROXY_WORKERS"]
    result = subprocess.run(
        command, capture_output=True, text=True, check=True, cwd=tmp_path, timeout=TIMEOUT_SECONDS
    )
    assert result.stdout == "4\n" and "sse-machine: protecting" in result.stderr
