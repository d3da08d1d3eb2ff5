import json
import re
import subprocess
import sys

import httpx

from io_bindings.testing import Provider
from sse_machine.testing import Answer, ContinuingModel, Turn
from tests.support import ROOT

TEXT = "There is a quiet hotel near the old harbour, so I will book that one for you."
ANSWER = Answer(TEXT, tool_calls=[("book_hotel", {"city": "Lisbon, Portugal"})])


def render_page(updates):
    page = {"text": "", "arguments": "", "result": "", "error": ""}
    for update in updates:
        page = {key: "" if "clear" in update else page[key] + update.get(key, "") for key in page}
    return page


def test_the_example_shows_live_output_and_survives_truncations_in_text_and_in_a_call():
    inside_text, inside_call = Turn(ANSWER, cut_at_event=4), Turn(ANSWER, cut_at_event=-4)
    with Provider(*map(ContinuingModel, (inside_text, inside_call, ANSWER))) as provider:
        path = ROOT / "examples/web/chat_backend.py"
        command = [sys.executable, "-u", path, provider.base_url, "m", "0"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as backend:
            try:
                url = re.search(r"http://\S+", backend.stdout.readline())[0]
                response = httpx.post(f"{url}/chat", content="Book a hotel.", timeout=30)
            finally:
                backend.terminate()
    updates = [*map(json.loads, response.iter_lines())]
    assert render_page(updates) == {
        "text": TEXT,
        "arguments": '{"city": "Lisbon, Portugal"}',
        "result": "Booked in Lisbon, Portugal.",
        "error": "",
    }
    interrupted = render_page(updates[: updates.index({"clear": True})])
    assert (interrupted["text"], interrupted["arguments"]) == (TEXT, '{"city": "Lisbon, Portug')
    assert len(provider.requests) == 3
