"""The rule for unjudged requests and the list of skipped URLs, with no HTTP library."""

import pytest

from sse_machine._classifier.requests import RequestKind
from sse_machine._classifier.unvalidated import Refused, SkipList, UnvalidatedRule, address

HARMLESS, UNJUDGED, TOOLS, UNKNOWN = RequestKind
PATH_WITH_KEY = "/bot1234567890abcdefghijk/a-long-word-without-any-digit/v1"
REDACTED_URL = "https://h/*/a-long-word-without-any-digit/v1"


def get_action(kind, unjudged, **options):
    warnings = []
    try:
        UnvalidatedRule(unjudged, warnings.append, **options).apply(
            kind, "https://user:pw@h:443", PATH_WITH_KEY
        )
    except Refused as refusal:
        assert (refusal.args, warnings) == ((REDACTED_URL,), [])
        return "refused"
    assert warnings in ([], [REDACTED_URL])
    return "warned" if warnings else "passed"


@pytest.mark.parametrize(
    ("unjudged", "options", "with_tools", "without"),
    [
        ("auto", {}, "refused", "warned"),
        ("refuse", {}, "refused", "refused"),
        ("warn", {}, "warned", "warned"),
        ("pass", {}, "passed", "passed"),
        ("refuse", {"observe": True}, "warned", "warned"),
    ],
)
def test_each_setting_has_its_action_and_names_no_key(unjudged, options, with_tools, without):
    actions = [
        get_action(kind, unjudged, **options) for kind in (TOOLS, UNJUDGED, HARMLESS, UNKNOWN)
    ]
    assert actions == [with_tools, without, "passed", "passed"]


@pytest.mark.parametrize(
    ("unjudged", "watched"),
    [("auto", [True, True]), ("warn", [False, True]), ("pass", [False, False])],
)
def test_a_host_is_watched_while_a_refusal_or_its_warning_may_still_come(unjudged, watched):
    rule = UnvalidatedRule(unjudged, [].append)
    rule.apply(UNJUDGED, "https://a", "/run")
    assert [rule.is_watching(origin) for origin in ("https://A:443", "https://b")] == watched


@pytest.mark.parametrize(
    ("origin", "path", "expected"),
    [("grpc://H:443", "/a", "grpc://h:443/a"), ("http://h\udc80", "/\udc80", "http://h%3F/%3F")],
)
def test_any_url_has_an_address(origin, path, expected):
    assert address(origin, path) == expected


def test_a_url_is_skipped_if_any_pattern_matches_it_and_else_not():
    skip = SkipList(["https://a/*", "*.b/v1/run", "http://[::1]:80/*"])
    urls = ("https://a", "/x"), ("grpc://x.b", "/v1/run"), ("http://[::1]", "/x")
    assert all(skip.fits(*url) for url in urls)
    assert not (skip.fits("grpc://a", "/x") or SkipList([]).fits("https://a", "/x"))


@pytest.mark.parametrize(
    ("patterns", "error"),
    [("*", TypeError), ([b"*"], TypeError), (["h/*"], ValueError), (["h/*/run"], ValueError)],
)
def test_a_pattern_that_would_match_all_or_nothing_by_mistake_is_refused(patterns, error):
    with pytest.raises(error, match="skip must"):
        SkipList(patterns)
