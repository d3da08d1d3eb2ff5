"""nginx as a TLS and HTTP/2 reverse proxy in front of the scripted provider."""

import signal
import subprocess
from types import SimpleNamespace

import pytest

from io_bindings import Client
from io_bindings.testing import Provider
from sse_machine import RouteContract
from sse_machine.testing import Turn
from tests import programs
from tests.support import ANSWER, BODY, CALLS, get_tool_calls

CONFIG = """
daemon off; pid nginx.pid; events {{}}
http {{
    access_log off; client_body_temp_path t1; proxy_temp_path t2;
    fastcgi_temp_path t3; uwsgi_temp_path t4; scgi_temp_path t5;
    server {{
        {listen}; ssl_certificate key.pem; ssl_certificate_key key.pem;
        proxy_buffering off; proxy_http_version 1.1;
        location /v1/ {{ proxy_pass {upstream}/; }}
        location /once/ {{ proxy_pass {upstream}/; keepalive_requests 1; }}
        location /small/ {{ proxy_pass {upstream}/; client_max_body_size 1k; }}
    }}
}}"""


@pytest.fixture(scope="module")
def nginx(port):
    program, proxy = programs.find_program("nginx"), SimpleNamespace()
    version = subprocess.run([program, "-v"], capture_output=True, text=True, check=True).stderr
    has_directive = int(version.partition("/1.")[2].partition(".")[0]) > 25
    listen = f"listen 127.0.0.1:{port} ssl{'; http2 on' if has_directive else ' http2'}"
    with programs.create_server_directory() as home, Provider(lambda _: proxy.turn) as upstream:
        context = programs.write_certificate(home / "key.pem")
        (home / "nginx.conf").write_text(CONFIG.format(listen=listen, upstream=upstream.base_url))

        def client(turn, path="v1", **options):
            proxy.turn, url = turn, f"https://127.0.0.1:{port}/{path}"
            contracts = [RouteContract.for_route("m", url)]
            return url, {"ssl_context": context, "contracts": contracts, **options}

        command = [program, "-p", home, "-e", home / "error.log", "-c", home / "nginx.conf"]
        with programs.run_server(command, port) as proxy.process:
            proxy.route = client
            yield proxy


def call(driver, nginx, turn, body=BODY, **options):
    url, options = nginx.route(turn, **options)
    return driver.call(url, body, **options)


@pytest.mark.parametrize(("http2", "protocol"), [(True, "http2"), (False, "http1")])
def test_a_complete_stream_is_released(driver, nginx, http2, protocol):
    verdict = call(driver, nginx, Turn(ANSWER), http2=http2)
    assert (get_tool_calls(verdict), verdict.observation.body_boundary.protocol_class) == (
        CALLS,
        protocol,
    )


@pytest.mark.parametrize("http2", [True, False])
def test_a_chunked_upstream_that_dies_is_a_read_error(driver, nginx, http2):
    verdict = call(driver, nginx, Turn(ANSWER, marker=False, ending="dirty"), http2=http2)
    assert (verdict.failure, verdict.observation.contract_check) == ("read_error", "C2")


def test_behind_a_clean_end_a_contract_waits_for_the_finish_reason_and_usage(driver, nginx):
    """nginx ends the stream cleanly when a close-delimited upstream dies."""
    count, checks = len(ANSWER.events()), []
    for event_count in range(4, count):
        verdict = call(
            driver, nginx, Turn(ANSWER, cut_at_event=event_count, framing="close", ending="dirty")
        )
        assert verdict.observation.body_boundary.eof_seen
        checks.append((verdict.observation.contract_check, get_tool_calls(verdict)))
    assert checks == [*[("C4", [])] * (count - 6), ("C5", []), (None, CALLS)]


def test_on_http1_that_clean_end_is_a_last_chunk_and_never_releases(driver, nginx):
    turn = Turn(ANSWER, marker=False, framing="close", ending="dirty")
    seen = call(driver, nginx, turn, http2=False).observation
    assert (seen.read_outcome, seen.contract_check) == ("clean_eof", "C2")


def test_a_goaway_before_the_response_loses_nothing(driver, nginx):
    async def scenario(client):
        return [get_tool_calls(await client.call(BODY)) for _ in range(3)]

    url, options = nginx.route(Turn(ANSWER, marker=False, pace=0.002), "once")
    assert driver.run(url, scenario, **options) == [CALLS] * 3


def test_a_refusal_during_the_upload_is_kept(driver, nginx):
    verdict = call(driver, nginx, Turn(ANSWER), {**BODY, "user": "x" * 5_000_000}, path="small")
    assert (verdict.failure, verdict.observation.http_status) == ("http_status", 413)


def test_a_reload_in_the_middle_of_a_stream_loses_nothing(nginx):
    url, options = nginx.route(Turn(ANSWER, marker=False, pace=0.1))
    with Client(url, **options) as client:
        with client.stream(BODY) as stream:
            nginx.process.send_signal(signal.SIGHUP)
            verdict = list(stream)[-1]
        assert get_tool_calls(verdict) == get_tool_calls(client.call(BODY)) == CALLS
