import pytest

from sse_machine import Request
from sse_machine._transport import commands as transport_commands
from sse_machine._transport.proxies import Proxies
from sse_machine.testing import Turn
from tests.sse_machine.transport.virtual import Run
from tests.support import ANSWER, BASE_URL, BODY, CONTRACT, SECRET

REQUEST_WITH_KEY = Request.streaming(BASE_URL, BODY, api_key=SECRET, headers={"x-token": SECRET})


def build_redirect(location, status=307):
    return Turn(b"Moved", status=status, headers={"location": location})


@pytest.mark.parametrize("status", [307, 308])
@pytest.mark.parametrize("http2", [False, True])
def test_the_same_request_goes_to_the_new_location(status, http2):
    run = Run(
        build_redirect("../../v2/chat/completions?a=b", status),
        Turn(ANSWER),
        request=REQUEST_WITH_KEY,
        http2=http2,
    )
    assert run.finish().state == "released"
    first, second = run.requests
    assert (second.target, second.content) == ("/v2/chat/completions?a=b", first.content)
    assert second.headers["authorization"] == f"Bearer {SECRET}"


@pytest.mark.parametrize("origin", ["https://other.example", "https://models.example:444"])
def test_no_credential_goes_to_another_origin_or_comes_back_from_one(origin):
    run = Run(
        build_redirect(f"{origin}/x"),
        build_redirect(REQUEST_WITH_KEY.url),
        Turn(ANSWER),
        request=REQUEST_WITH_KEY,
    )
    assert run.finish().ok
    assert [SECRET in str(each.headers) for each in run.requests] == [True, False, False]
    assert run.filter_by_type(transport_commands.Resolve)[1].host in origin


@pytest.mark.parametrize(
    "turn",
    [
        *(build_redirect("/elsewhere", status) for status in (301, 302, 303)),
        build_redirect("http://models.example/v1"),
        build_redirect("ftp://models.example/v1"),
        build_redirect("https://[bad"),
        Turn(b"Moved", status=307),
    ],
)
def test_what_is_not_followed_is_a_status(turn):
    run = Run(turn, Turn(ANSWER))
    verdict = run.finish()
    assert (verdict.failure, verdict.observation.http_status) == ("http_status", turn.status)
    assert len(run.requests) == 1


def test_a_location_behind_an_unusable_proxy_is_not_followed():
    proxies = Proxies(https="socks5://proxy.example", no_proxy="models.example")
    assert (
        Run(build_redirect("https://other.example"), proxies=proxies).finish().failure
        == "http_status"
    )


@pytest.mark.parametrize(("count", "failure"), [(5, None), (6, "http_status")])
def test_at_most_five_redirects_are_followed(count, failure):
    run = Run(*[build_redirect("/again")] * count, Turn(ANSWER))
    assert (run.finish().failure, len(run.requests)) == (failure, 6)


def test_a_redirected_call_fails_c1_even_at_the_same_url():
    unmarked, options = Turn(ANSWER, marker=False), {"http2": True, "contracts": (CONTRACT,)}
    assert Run(unmarked, **options).finish().state == "released"
    verdict = Run(build_redirect(REQUEST_WITH_KEY.url), unmarked, **options).finish()
    assert (verdict.failure, verdict.observation.contract_check) == ("missing_end_marker", "C1")


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"retry-after": "7"}, 7),
        ({"retry-after": "Fri, 25 Dec 2026 12:01:30 GMT"}, 90),
        ({"retry-after": "Sun, 06 Nov 1994 08:49:37 GMT", "date": "Sun Nov  6 08:49:30 1994"}, 7),
    ],
)
def test_retry_after_counts_from_the_servers_date_or_else_ours(headers, seconds):
    assert Run(Turn(status=429, headers=headers)).finish().retry_after == seconds
