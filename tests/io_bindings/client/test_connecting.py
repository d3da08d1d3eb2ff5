import socket
import ssl
import threading
from contextlib import contextmanager

import pytest
import trustme

from io_bindings.testing import Provider
from sse_machine import Timeouts
from tests.support import ANSWER, BODY, DONE, FINISH, REFUSING_URL, STOP, call, text


def test_a_refused_connection(driver):
    verdict = driver.call(REFUSING_URL)
    assert (verdict.failure, verdict.cause, verdict.retryable) == ("connect_error", "refusal", True)
    assert "127" not in verdict.error and verdict.observation.read_outcome == "not_read"


def test_a_name_that_does_not_resolve(driver, monkeypatch):
    def fail(*args, **options):
        raise socket.gaierror

    monkeypatch.setattr(socket, "getaddrinfo", fail)
    assert driver.call("http://absent.example").cause == "name"


def test_a_name_and_ipv6(driver):
    with Provider(ANSWER, tls=True) as provider:
        url = provider.base_url.replace("127.0.0.1", "localhost")
        assert driver.call(url, ssl_context=provider.ssl_context).ok
    try:
        provider = Provider(ANSWER, tls=True, host="::1")
    except OSError:
        pytest.skip("this machine has no IPv6 loopback")
    with provider:
        assert driver.call(provider).ok
    assert provider.requests[0].headers[":authority"].startswith("[::1]:")


def test_certificates_are_verified_against_the_trust_store(driver, tmp_path, monkeypatch):
    with Provider(ANSWER, tls=True) as provider:
        verdict = driver.call(provider.base_url)
        assert (verdict.cause, verdict.retryable, provider.requests) == ("certificate", False, [])
        (tmp_path / "ca.pem").write_bytes(provider.ca_pem)
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
        assert driver.call(provider.base_url).ok


def test_plain_http_builds_no_tls_context(driver, monkeypatch):
    monkeypatch.delattr(ssl, "create_default_context")
    with Provider(ANSWER) as provider:
        assert driver.call(provider).ok


def test_an_unreachable_proxy_is_named_and_no_proxy_bypasses_it(driver, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", REFUSING_URL.removeprefix("http://"))
    with Provider(ANSWER) as provider:
        assert driver.call(provider).cause == "proxy"
        assert driver.call(provider, proxy="").ok
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        assert driver.call(provider).ok


@contextmanager
def run_raw_server(serve, name=None):
    """Serve one connection with `serve`. With `name`, use TLS with a certificate for it."""
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert(name or "unused").configure_cert(context)
    client_context = ssl.create_default_context(cadata=authority.cert_pem.bytes().decode())

    def accept():
        sock = listener.accept()[0]
        try:
            with context.wrap_socket(sock, True) if name else sock as sock:
                serve(sock)
        except OSError:
            pass

    with socket.create_server(("127.0.0.1", 0)) as listener:
        (thread := threading.Thread(target=accept)).start()
        yield f"127.0.0.1:{listener.getsockname()[1]}", client_context
        thread.join()


def read_request(sock):
    received = b""
    while not received.endswith(b"}}"):
        received += sock.recv(65536)


def test_a_certificate_for_another_host(driver):
    with run_raw_server(read_request, "other.example") as (address, context):
        assert driver.call(f"https://{address}", ssl_context=context).cause == "certificate"


def test_a_server_that_does_not_support_tls(driver):
    def serve(sock):
        sock.recv(65536)
        sock.sendall(b"HTTP/1.1 400 Bad Request\r\n\r\n")

    with run_raw_server(serve) as (address, context):
        assert driver.call(f"https://{address}", ssl_context=context).cause == "tls"


def test_a_handshake_that_never_ends(driver):
    with run_raw_server(lambda sock: list(iter(lambda: sock.recv(999), b""))) as (address, context):
        timeouts = Timeouts(connect=0.2)
        verdict = driver.call(f"https://{address}", ssl_context=context, timeouts=timeouts)
    assert (verdict.failure, verdict.cause) == ("timeout", "connect")


@pytest.mark.parametrize(
    ("head", "notifies", "state"),
    [
        (b"", True, "unconfirmed"),
        (b"", False, "rejected"),
        (b"content-length: %d\r\n" % len(text("Hi") + STOP), False, "unconfirmed"),
    ],
)
def test_a_missing_close_notify_matters_only_to_a_close_delimited_body(
    driver, head, notifies, state
):
    def serve(sock):
        read_request(sock)
        sock.sendall(b"HTTP/1.1 200 OK\r\n" + head + b"\r\n" + text("Hi") + STOP)
        if notifies:
            sock.unwrap()

    with run_raw_server(serve, "127.0.0.1") as (address, context):
        verdict = driver.call(f"https://{address}", ssl_context=context)
    assert (verdict.state, verdict.text) == (state, "Hi")


@pytest.mark.parametrize("name", [None, "127.0.0.1"])
def test_a_response_is_read_although_the_upload_fails(driver, name):
    def serve(sock):
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        sock.recv(100)
        sock.sendall(b"HTTP/1.1 200 OK\r\n\r\n" + call() + FINISH + DONE)

    with run_raw_server(serve, name) as (address, context):
        url, body = f"http{'s' * bool(name)}://{address}", {**BODY, "user": "x" * 20_000_000}
        assert driver.call(url, body, ssl_context=context).state == "released"
