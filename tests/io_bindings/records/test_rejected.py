"""The directory of `record_rejected`, as the clients fill it."""

import httpx
import pytest

from io_bindings import Client
from io_bindings._records import rejected
from io_bindings.guard import guard
from io_bindings.testing import Provider
from sse_machine._stored import buffered_capture
from sse_machine._stored.capture import read_capture
from sse_machine._transport.runtime import Runtime
from sse_machine.testing import Turn
from tests.drivers import DRIVERS
from tests.support import ANSWER, BODY, text

TRUNCATED = Turn(ANSWER, marker=False, headers={"retry-after-ms": "1", "x-amzn-requestid": "req_7"})


def test_each_rejected_attempt_replays_beside_the_calls_own_capture(driver, tmp_path):
    directory, last = tmp_path / "a" / "b", tmp_path / "last.jsonl"
    with Provider(TRUNCATED, TRUNCATED, ANSWER) as provider:
        assert driver.call(provider, retries=2, record_rejected=directory, call={"record": last}).ok
    files = [*sorted(directory.iterdir()), last]
    verdicts = [(saved := read_capture(f.read_bytes())).replay((), saved.policy) for f in files]
    assert [(each.attempts, each.ok) for each in verdicts] == [(1, False), (2, False), (3, True)]
    assert "req_7" in files[0].read_text()


@pytest.mark.parametrize(("limit", "value"), [("MAX_FILE_COUNT", 3), ("MAX_TOTAL_BYTES", 35)])
def test_the_oldest_go_and_other_files_stay(tmp_path, monkeypatch, limit, value):
    monkeypatch.setattr(rejected, limit, value)
    (tmp_path / "0-mine.jsonl").write_text("mine")
    directories = [rejected.CaptureDirectory(tmp_path) for _ in "12"]  # as in two workers
    for number in range(8):
        directories[number % 2].save([b"%d" % number] * 10, "timeout")
    assert [path.read_text()[0] for path in sorted(tmp_path.iterdir())] == list("m567")


BUDGET = Runtime(clock=float).capture_budget
LONG_BODY = text("word" * 50) * 2000


@pytest.mark.parametrize("reason", ["is over", "memory budget", "File exists"])
def test_a_capture_that_cannot_be_saved_costs_only_a_warning(tmp_path, monkeypatch, caplog, reason):
    directory = tmp_path / "rejected"
    with (
        Provider(Turn([LONG_BODY, *ANSWER.events()[:-1]])) as provider,
        Client(provider.base_url, record_rejected=directory) as client,
    ):
        if reason == "is over":
            monkeypatch.setattr(buffered_capture, "MAX_CAPTURE_BYTES", 2000)
        elif reason == "memory budget":
            monkeypatch.setattr(BUDGET, "max_bytes", 100)
        else:
            directory.rmdir()
            directory.touch()
        assert client.call(BODY).failure == "missing_end_marker"
    assert "was not saved" in caplog.text and reason in caplog.text
    assert not list(tmp_path.rglob("*.jsonl"))


@pytest.mark.parametrize("is_complete", [True, False])
def test_an_open_stream_is_compressed_and_its_verdict_releases_the_budget(tmp_path, is_complete):
    ending = ANSWER.events() if is_complete else ANSWER.events()[:-1]
    used_bytes = BUDGET.used_bytes
    with (
        Provider(Turn([LONG_BODY, *ending])) as provider,
        Client(provider.base_url, record_rejected=tmp_path / "rejected") as client,
        client.stream(BODY) as stream,
    ):
        peak_bytes = max(BUDGET.used_bytes for _ in stream)
    assert 0 < peak_bytes - used_bytes < len(LONG_BODY) / 10
    assert (stream.verdict.ok, BUDGET.used_bytes) == (is_complete, used_bytes)
    captures = [read_capture(path.read_bytes()) for path in tmp_path.rglob("*.jsonl")]
    bodies = [b"".join(entry.read or b"" for entry in each.entries) for each in captures]
    assert bodies == ([] if is_complete else [LONG_BODY + b"".join(ending)])


def test_a_directory_that_cannot_be_made_raises_at_once(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(OSError):
        DRIVERS["sync"].call("http://127.0.0.1:1", record_rejected=tmp_path / "file")


def test_another_services_response_is_not_kept(tmp_path):
    with Provider(Turn(b'{"reply": "Hi"}', whole=True)) as provider:
        url = provider.base_url.removesuffix("/v1") + "/api/chat"
        with guard(httpx.Client(), record_rejected=tmp_path / "rejected") as client:
            assert client.post(url, json={"model": "m", "messages": []}).json() == {"reply": "Hi"}
    assert not list(tmp_path.rglob("*.jsonl"))
