"""An observed call gives the SDK each read unchanged, and still comes to the right verdict."""

import pytest

from sse_machine import Failure, ResponseHead
from sse_machine._call.commands import READ
from sse_machine.testing import Answer
from tests.sse_machine.call.guard_driver import BUSY, CALL, OK, TEXT, GuardDriver
from tests.support import DONE, FINISH

DOCUMENT = Answer(tool_calls=[("remove", {"path": "/a"})]).document()
HALVES = DOCUMENT[:9], DOCUMENT[9:]


@pytest.mark.parametrize(
    ("attempt", "story", "outcome"),
    [
        ([OK, CALL, FINISH + DONE], "headers bytes store bytes end", "released"),
        ([OK, CALL, b"", TEXT], "headers bytes bytes store end", "missing_end_marker"),
        ([OK, b"data: {\n\n", b"", CALL], "headers store bytes bytes end", "invalid_frame"),
        ([OK, CALL, Failure.READ_ERROR], "headers bytes store abort", "read_error"),
        ([Failure.CONNECT_ERROR], "store abort", "connect_error"),
        ([BUSY], "store headers end", "http_status"),
    ],
)
def test_every_read_is_forwarded_whatever_the_verdict(attempt, story, outcome):
    driver = GuardDriver(attempt, observe=True, retries=1).run()
    assert (driver.story, driver.outcome[0]) == (f"number send {story}", outcome)
    assert driver.delivered == b"".join(read for read in attempt if isinstance(read, bytes))


def test_a_body_of_known_length_is_validated_before_its_last_read_is_forwarded():
    head = ResponseHead(200, "1.1", {"content-length": str(len(DOCUMENT))})
    driver = GuardDriver([head, *HALVES], observe=True, spec={"streamed": False}).run()
    assert (driver.story, driver.outcome[0]) == (
        "number send headers bytes store bytes end",
        "released",
    )
    assert driver.steps[-2] is READ


def test_the_length_of_a_compressed_body_does_not_end_the_decompressed_one():
    headers = {"content-length": "9", "content-encoding": "gzip"}
    head = ResponseHead(200, "1.1", headers, decoded=True)
    driver = GuardDriver([head, *HALVES], observe=True, spec={"streamed": False}).run()
    assert (driver.delivered, driver.outcome[0]) == (DOCUMENT, "released")
