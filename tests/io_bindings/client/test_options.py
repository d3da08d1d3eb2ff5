import ssl

import pytest

from io_bindings import AsyncClient, Client
from io_bindings.testing import Provider
from sse_machine.testing import Turn
from tests.drivers import DRIVERS
from tests.support import ANSWER, BODY


@pytest.mark.parametrize("kind", [Client, AsyncClient])
@pytest.mark.parametrize(
    ("option", "value"),
    [
        ("timeouts", 5),
        ("timeouts", None),
        ("proxy", 5),
        ("proxy", {"https": "http://127.0.0.1:1"}),
        ("ssl_context", False),
        ("retries", -1),
        ("model", 5),
        ("platform", "moon"),
    ],
)
def test_an_invalid_option_raises_immediately_and_is_named(kind, option, value):
    with pytest.raises((TypeError, ValueError), match=f"{option} must be"):
        kind("https://127.0.0.1:1", **{option: value})


def test_the_model_in_the_path_is_the_calls_or_the_clients_or_the_bodys(driver):
    with Provider(ANSWER) as provider:
        for call, options in ({"model": "a"}, {"model": "b"}), ({}, {"model": "b"}), ({}, {}):
            assert driver.call(provider, {"model": "c"}, dialect="gemini", call=call, **options).ok
    paths = [each.target.rpartition("/")[2] for each in provider.requests]
    assert paths == [f"{model}:streamGenerateContent?alt=sse" for model in "abc"]


def test_a_call_with_no_model_for_its_path_raises_before_it_is_sent():
    with (
        Client("http://127.0.0.1:1", dialect="gemini") as client,
        pytest.raises(ValueError, match="model"),
    ):
        client.stream({"contents": []})


def test_the_platform_chooses_the_route():
    with Provider(ANSWER) as provider:
        assert DRIVERS["sync"].call(provider, dialect="messages", platform="vertex").ok
    assert provider.requests[0].target.endswith("/models/m:streamRawPredict")


def test_all_proxy_is_used(monkeypatch):
    with Provider(ANSWER) as proxy, Provider(Turn(status=500)) as provider:
        monkeypatch.setenv("ALL_PROXY", proxy.base_url.removesuffix("/v1"))
        assert DRIVERS["sync"].call(provider).ok
    assert (len(proxy.requests), provider.requests) == (1, [])


@pytest.mark.parametrize(("seconds", "connections"), [(0, 2), (60, 1)])
def test_a_connection_is_not_used_past_its_servers_keep_alive(seconds, connections):
    turn = Turn(ANSWER, framing="length", headers={"keep-alive": f"timeout={seconds}, max=9"})
    with Provider(turn) as provider, Client(provider.base_url) as client:
        assert client.call(BODY).ok and client.call(BODY).ok
    assert provider.connection_count == connections


def test_a_missing_trust_store_is_named_until_it_is_there(tmp_path, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    with Provider(ANSWER, tls=True) as provider, Client(provider.base_url) as client:
        verdict = client.call(BODY)
        assert (verdict.cause, verdict.retryable) == ("trust_store", False)
        assert "SSL_CERT_FILE" in verdict.error and str(tmp_path) not in verdict.error

        own = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # which the variable does not affect
        assert DRIVERS["sync"].call(provider.base_url, ssl_context=own).cause == "certificate"

        (tmp_path / "ca.pem").write_bytes(provider.ca_pem)
        assert client.call(BODY).ok
        monkeypatch.setenv("SSL_CERT_DIR", str(tmp_path / "absent"))
        assert DRIVERS["sync"].call(provider.base_url).ok


@pytest.mark.parametrize("config", ["generationConfig", "generation_config"])
def test_several_candidates_are_refused_before_anything_is_sent(config):
    with Client("http://127.0.0.1:9", dialect="gemini", model="m") as client:
        client.stream({config: {"candidateCount": 1}}).close()
        with pytest.raises(ValueError, match="candidates"):
            client.stream({config: {"candidateCount": 2}})
