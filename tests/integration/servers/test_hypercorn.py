import subprocess
import sys

import pytest

from sse_machine import RouteContract, Timeouts
from tests import programs
from tests.support import BODY, CALLS, get_tool_calls


@pytest.fixture(scope="module")
def call(tmp_path_factory, port):
    key = tmp_path_factory.mktemp("hypercorn") / "key.pem"
    context = programs.write_certificate(key)
    command = [
        sys.executable,
        "-m",
        "hypercorn",
        "tests.integration.servers.asgi:app",
        "--workers",
        "0",
    ]
    command += ["--bind", f"127.0.0.1:{port}", "--certfile", key, "--keyfile", key]

    def call(driver, path, body=BODY, **options):
        url = f"https://127.0.0.1:{port}/{path}"
        contracts = [RouteContract.for_route("m", url)]
        return driver.call(url, body, ssl_context=context, contracts=contracts, **options)

    with programs.run_server(command, port, stderr=subprocess.DEVNULL):
        yield call


@pytest.mark.parametrize("http2", [True, False])
def test_a_large_prompt_gets_its_complete_response(driver, call, http2):
    assert (
        get_tool_calls(call(driver, "whole", {**BODY, "user": "x" * 500_000}, http2=http2)) == CALLS
    )


def test_a_route_with_no_terminal_event_is_released_on_http2_only(driver, call):
    assert call(driver, "unmarked").completion_basis == "route_contract_eof"
    assert call(driver, "unmarked", http2=False).observation.contract_check == "C2"


@pytest.mark.parametrize("http2", [True, False])
def test_an_app_that_raises_releases_nothing(driver, call, http2):
    """hypercorn leaves the response open, so only a timeout ends it."""
    verdict = call(driver, "raise", http2=http2, timeouts=Timeouts(idle=1))
    assert (verdict.failure, verdict.tool_calls, verdict.usage.total_tokens) == ("timeout", (), 17)
