import pytest

from sse_machine import Cause, Http1Connection, Request, ResponseHead, StreamMachine
from sse_machine._http.url import parse_url
from sse_machine._request import unpack
from sse_machine._transport import commands as transport_commands
from sse_machine._transport.commands import Signal
from sse_machine._transport.connect import get_idle_lifetime
from sse_machine._transport.proxies import Proxies
from sse_machine.testing import Turn
from tests.sse_machine.transport.virtual import Run
from tests.support import ANSWER, BODY, DONE, REQUEST, STOP


def run_with_addresses(*outcomes):
    def respond(network, step):
        if isinstance(step, transport_commands.Resolve):
            return list(outcomes)
        if isinstance(step, transport_commands.Connect) and step.address is Cause.CONNECT:
            network.now = step.deadline
        return (step.address or ...) if isinstance(step, transport_commands.Connect) else ...

    return Run(Turn(ANSWER), answer=respond)


def test_a_silent_address_leaves_time_for_the_next():
    run = run_with_addresses(Cause.CONNECT, None)
    assert (run.finish().state, run.network.now) == ("released", 5)


@pytest.mark.parametrize(
    ("outcomes", "cause"),
    [
        ((), "name"),
        ((Cause.NETWORK, Cause.REFUSAL), "refusal"),
        ((Cause.REFUSAL, Cause.NETWORK), "refusal"),
    ],
)
def test_the_most_specific_cause_is_given(outcomes, cause):
    verdict = run_with_addresses(*outcomes).finish()
    assert (verdict.failure, verdict.cause) == ("connect_error", cause)


@pytest.mark.parametrize(
    ("no_proxy", "url", "is_exempt"),
    [
        ("", "https://a.example", False),
        ("*", "https://a.example", True),
        ("x.example, A.Example", "https://a.example", True),
        (".example", "https://a.example", True),
        ("*.example", "https://b.a.example.", True),
        ("a.example", "https://nota.example", False),
        ("a.example:443", "https://a.example", True),
        ("a.example:444", "https://a.example", False),
        ("10.0.0.0/8", "http://10.1.2.3", True),
        ("10.0.0.0/8", "http://11.1.2.3", False),
        ("::1", "http://[::1]:81", True),
        ("[::1]:81", "http://[::1]:81", True),
    ],
)
def test_no_proxy(no_proxy, url, is_exempt):
    proxy = Proxies("proxy:1", "proxy:1", no_proxy).choose(parse_url(url).origin)
    assert (proxy is None) == is_exempt


@pytest.mark.parametrize(
    ("variables", "http", "https"),
    [
        ({}, None, None),
        ({"ALL_PROXY": "http://all"}, "all", "all"),
        ({"all_proxy": "HTTPS://all", "ALL_PROXY": "http://upper"}, "all", "all"),
        ({"ALL_PROXY": " all:3128 "}, "all", "all"),
        ({"ALL_PROXY": "http://all", "HTTPS_PROXY": "http://own"}, "all", "own"),
        ({"ALL_PROXY": "http://all", "http_proxy": "http://own"}, "own", "all"),
        ({"ALL_PROXY": "http://all", "NO_PROXY": "a.example"}, None, None),
        ({"ALL_PROXY": "socks5h://all"}, None, None),
        ({"ALL_PROXY": "socks5://all", "HTTPS_PROXY": "own"}, None, "own"),
        ({"ALL_PROXY": "http://all:port"}, None, None),
    ],
)
def test_all_proxy_comes_last_and_only_if_it_is_http(variables, http, https):
    proxies = Proxies.from_environment(variables)
    chosen = [proxies.choose(parse_url(f"{each}://a.example").origin) for each in ("http", "https")]
    assert [proxy and proxy.origin.host for proxy in chosen] == [http, https]


@pytest.mark.parametrize(
    ("value", "seconds"),
    [
        ("timeout=5", 4),
        ("max=100, Timeout = 5", 4),
        ('timeout="2.5",max=1', 1.5),
        ("timeout=1", 0.5),
        ("timeout=0", 0),
        ("timeout=-1", transport_commands.NEVER),
        ("timeout=soon", transport_commands.NEVER),
        ("read-timeout=1", transport_commands.NEVER),
        ("", transport_commands.NEVER),
    ],
)
def test_a_connection_expires_shortly_before_its_server_would_close_it(value, seconds):
    assert get_idle_lifetime(ResponseHead(200, "1.1", {"Keep-Alive": value})) == seconds


def run_through_tunnel(*replies, proxy="http://me:p%40ss@proxy.example:3128"):
    sent, waiting = [], list(replies)

    def respond(network, step):
        if not (isinstance(step, transport_commands.Transfer) and waiting):
            return ...
        sent.append(step.source())
        if waiting[0] is Signal.NOTHING:
            network.now = step.deadline
        return waiting.pop(0)

    run = Run(Turn(ANSWER), answer=respond, proxies=Proxies(https=proxy))
    return run, run.finish(), b"".join(sent)


def test_credentials_go_to_the_proxy_alone():
    replies = Signal.PROGRESS, b"HTTP/1.1 100 Go\r\n\r\nHTTP/1.1 200", b" OK\r\n\r\n"
    run, verdict, sent = run_through_tunnel(*replies)
    assert verdict.state == "released"
    assert sent.startswith(b"CONNECT models.example:443 HTTP/1.1\r\n")
    assert b"proxy-authorization: Basic bWU6cEBzcw==" in sent
    assert "proxy-authorization" not in run.requests[0].headers
    assert [step.host for step in run.filter_by_type(transport_commands.Resolve)] == [
        "proxy.example"
    ]


def test_an_https_proxy_gets_a_handshake_of_its_own():
    run, verdict, _ = run_through_tunnel(b"HTTP/1.1 200 OK\r\n\r\n", proxy="https://proxy.example")
    assert [step.host for step in run.filter_by_type(transport_commands.StartTls)] == [
        "proxy.example",
        "models.example",
    ]
    assert verdict.ok


@pytest.mark.parametrize(
    ("replies", "cause"),
    [
        ([b"HTTP/1.1 407 Who\r\n\r\n"], "proxy"),
        ([b"SSH-2.0\r\n\r\n"], "proxy"),
        ([Signal.CLOSED], "proxy"),
        ([b"HTTP/1.1 100 Go\r\n\r\n" * 100] * 99, "proxy"),
        ([Signal.NOTHING], "connect"),
    ],
)
def test_a_tunnel_that_fails_sends_no_request(replies, cause):
    run, verdict, _ = run_through_tunnel(*replies)
    assert (verdict.cause, run.requests, run.network.open_links) == (cause, [], 0)


def test_plain_http_is_forwarded_by_its_absolute_url():
    request = Request.streaming("http://models.example/v1", BODY)
    run = Run(Turn(ANSWER), request=request, proxies=Proxies(http="me:p@proxy.example"))
    assert run.finish().ok
    [forwarded] = run.requests
    assert (forwarded.target, forwarded.headers["proxy-authorization"]) == (
        request.url,
        "Basic bWU6cA==",
    )


ENDED = STOP + DONE
TERMINATED_RESPONSE = b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n%x\r\n%b\r\n" % (
    len(ENDED),
    ENDED,
)
LAST_CHUNK = b"0\r\n\r\n"
# Earlier responses, seconds idle, (seconds, what comes) since; whether it is used, and when.
IDLE = {
    "its first reuse waits": ([TERMINATED_RESPONSE + LAST_CHUNK], 0, [], True, 0.05),
    "a later one does not": ([TERMINATED_RESPONSE + LAST_CHUNK] * 2, 0, [], True, 0),
    "nor one after a pause": ([TERMINATED_RESPONSE + LAST_CHUNK], 5, [], True, 0),
    "a late end": (
        [TERMINATED_RESPONSE + LAST_CHUNK, TERMINATED_RESPONSE],
        0,
        [(0.01, LAST_CHUNK)],
        True,
        0.01,
    ),
    "an early wake": ([TERMINATED_RESPONSE + LAST_CHUNK], 0, [(0.01, Signal.NOTHING)], True, 0.05),
    "no end": ([TERMINATED_RESPONSE], 0, [], False, 0.05),
    "an endless tail": ([TERMINATED_RESPONSE], 0, [(0, b"1\r\n\n\r\n")] * 99, False, 0),
    "an unannounced close": (
        [TERMINATED_RESPONSE + LAST_CHUNK],
        0,
        [(0.001, Signal.CLOSED)],
        False,
        0.001,
    ),
    "a reset while idle": (
        [TERMINATED_RESPONSE + LAST_CHUNK] * 2,
        5,
        [(0, Signal.BROKEN)],
        False,
        0,
    ),
    "bytes while idle": (
        [TERMINATED_RESPONSE + LAST_CHUNK] * 2,
        5,
        [(0, b"HTTP/1.1 408 X\r\n")],
        False,
        0,
    ),
    "idle too long": ([TERMINATED_RESPONSE + LAST_CHUNK] * 2, 30, [], False, 0),
}


@pytest.mark.parametrize("name", IDLE)
def test_an_idle_connection_is_used_only_if_it_is_in_sync_and_alive(name):
    responses, idle_for, arrivals, is_reused, waited = IDLE[name]
    connection, arrivals = Http1Connection(), list(arrivals)
    for response in responses:
        connection.send_request(unpack(REQUEST)[1], StreamMachine(REQUEST), 1000)
        connection.data_to_send()
        connection.feed(response)
    pool, sent = [transport_commands.Idle(connection, -idle_for, len(responses) > 1)], []

    def respond(network, step):
        if isinstance(step, transport_commands.Checkout):
            return pool.pop() if pool else None
        if not isinstance(step, transport_commands.Transfer) or run.filter_by_type(
            transport_commands.Connect
        ):
            return ...
        if data := step.source():
            sent.append(data)
            return TERMINATED_RESPONSE + LAST_CHUNK
        when, result = arrivals.pop(0) if arrivals else (step.deadline, Signal.NOTHING)
        network.now = max(network.now, when)
        return result

    run = Run(Turn(ANSWER), answer=respond)
    assert run.finish().ok
    assert (len(sent), len(run.requests)) == ((1, 0) if is_reused else (0, 1))
    assert run.network.now == waited
