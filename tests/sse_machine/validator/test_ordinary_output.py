"""Output that resembles a fault, and is valid."""

from sse_machine import Request
from tests.support import BASE_URL, DONE, STOP, data, text, validate_response


def test_prose_about_calls_is_not_markup():
    assert validate_response(text("I can call the function remove for you."), STOP, DONE).ok


def test_a_search_may_add_one_tool_twice():
    tool = {"type": "function", "name": "remove"}
    item = {"type": "tool_search_output", "id": "s1", "status": "completed", "tools": [tool, tool]}
    response = {"id": "r1", "status": "completed", "output": [item]}
    request = Request.streaming(BASE_URL, {"model": "m", "input": "Go."}, dialect="responses")
    assert validate_response(
        data({"type": "response.output_item.done", "output_index": 0, "item": item}),
        data({"type": "response.completed", "response": response}),
        request=request,
    ).ok
