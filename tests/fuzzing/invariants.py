"""What several fuzz targets assert."""

import json

from sse_machine import Verdict


def split_reads(data, min_size=3):
    size = len(data) % 61 + min_size
    return [data[offset : offset + size] for offset in range(0, len(data), size)]


def check_verdict(events):
    """There is one verdict, it comes last, it is valid JSON, and only a release has calls."""
    verdict = events[-1]
    assert [event for event in events if isinstance(event, Verdict)] == [verdict]
    json.dumps(verdict.to_dict(), ensure_ascii=False, allow_nan=False).encode()
    assert bool(verdict.tool_calls) == (verdict.state == "released")
    for call in verdict.tool_calls:
        assert verdict.ok and call.id != "" and call.name
        if call.kind != "custom" and "{" in call.raw_arguments:
            assert json.loads(call.raw_arguments) == call.arguments
