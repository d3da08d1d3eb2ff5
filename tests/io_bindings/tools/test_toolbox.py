import json
from dataclasses import dataclass
from typing import Literal

import anyio
import pytest

from io_bindings import Toolbox
from sse_machine import StreamRejected
from sse_machine.testing import Answer
from tests.support import DONE, FINISH, chunk, validate_response


def build_verdict(*calls, dialect="chat", has_terminal_event=True):
    events = Answer("Hi", tool_calls=calls, piece_size=99).events(dialect)
    return validate_response(
        *events[: None if has_terminal_event else -1], request=None, dialect=dialect
    )


@dataclass
class Place:
    city: str


@pytest.fixture
def toolbox():
    toolbox = Toolbox()
    toolbox.ran = []

    @toolbox.add
    def pay(amount: int, unit: Literal["eur", "usd"] = "eur", note: str | None = None) -> dict:
        """Send money.

        Args:
            amount: In whole
                units.
        """
        toolbox.ran.append(amount)
        return {"paid": amount}

    @toolbox.add(name="go")
    def travel(to: Place):
        raise OSError(f"no road to {to.city}")

    return toolbox


def test_the_schema_follows_the_hints_and_the_docstring(toolbox):
    assert toolbox.declarations()[0]["function"] == {
        "name": "pay",
        "description": "Send money.",
        "parameters": {
            "type": "object",
            "properties": {
                "amount": {"type": "integer", "description": "In whole units."},
                "unit": {"type": "string", "enum": ["eur", "usd"]},
                "note": {"type": ["string", "null"]},
            },
            "required": ["amount"],
        },
    }
    schema = toolbox.declarations()[0]["function"]["parameters"]
    assert toolbox.declarations("messages")[0]["input_schema"] == schema
    assert toolbox.declarations("responses")[0]["parameters"] == schema


@pytest.mark.parametrize(
    ("call", "reason"),
    [
        (("steal", {}), "no tool named 'steal'"),
        (("pay", {}), "'amount' is required"),
        (("pay", {"amount": True}), "'amount' must be integer"),
        (("pay", {"amount": 1, "to": "x"}), "'to' is not a parameter"),
        (("pay", {"amount": 1, "unit": "yen"}), "'unit'"),
        (("go", {"to": {"city": "Oslo"}}), "OSError"),
    ],
)
def test_a_refused_or_failing_call_is_an_error_result_and_its_sibling_runs(toolbox, call, reason):
    invalid, valid = toolbox.run(build_verdict(call, ("pay", {"amount": 2.0})))
    assert invalid["content"].startswith("Error: ") and reason in invalid["content"]
    assert valid == {"role": "tool", "tool_call_id": "call_2", "content": '{"paid":2}'}
    assert toolbox.ran == [2]


def test_results_take_the_verdicts_dialect(toolbox):
    calls = ("pay", {"amount": 1}), ("steal", {})
    [message] = toolbox.run(build_verdict(*calls, dialect="messages"))
    blocks = [(each["tool_use_id"], each.get("is_error")) for each in message["content"]]
    assert (message["role"], blocks) == ("user", [("call_1", None), ("call_2", True)])
    assert toolbox.run(build_verdict(*calls, dialect="responses"))[0] == {
        "type": "function_call_output",
        "call_id": "call_1",
        "output": '{"paid":1}',
    }
    assert toolbox.run(build_verdict(dialect="messages")) == []


def test_free_text_never_runs_a_function_of_that_name(toolbox):
    fragment = {"index": 0, "id": "c", "custom": {"name": "pay", "input": "1"}}
    [result] = toolbox.run(validate_response(chunk({"tool_calls": [fragment]}), FINISH, DONE))
    assert "no tool named" in result["content"] and not toolbox.ran


def test_nothing_runs_unless_the_verdict_is_ok(toolbox):
    verdict = build_verdict(("pay", {"amount": 1}), has_terminal_event=False)
    for run in (toolbox.run, lambda verdict: anyio.run(toolbox.arun, verdict)):
        with pytest.raises(StreamRejected):
            run(verdict)
    assert not toolbox.ran


@pytest.mark.parametrize("loop", ["trio", "asyncio"])
def test_async_tools_need_arun_and_may_have_an_explicit_schema(toolbox, loop):
    @toolbox.add(description="Echo.", parameters={"type": "object", "required": ["a"]})
    async def echo(**arguments):
        await anyio.sleep(0)
        return json.dumps(arguments)

    verdict = build_verdict(("pay", {"amount": 1}), ("echo", {"a": 1}), ("echo", {}))
    with pytest.raises(TypeError, match="arun"):
        toolbox.run(verdict)
    assert not toolbox.ran
    results = [each["content"] for each in anyio.run(toolbox.arun, verdict, backend=loop)]
    assert results == ['{"paid":1}', '{"a": 1}', "Error: 'a' is required"]


@pytest.mark.parametrize(
    ("docstring", "description"),
    [
        ("Pay.\n\nArgs:\n    n (int): In\n        cents.\n\nReturns:\n    n: The rest.", "Pay."),
        ("Pay.\n\nReturns:\n    n: The rest.\n\nArgs:\n    n: In cents.", "Pay."),
        ("Pay.\n\nArgs:\n    n: In cents.\n\nRaises:\n    n: Never.", "Pay."),
        ("Pay.\n\nArgs:\n    n: In cents.\n\nAttributes:\n    n: Kept.", "Pay."),
        ("Pay\nnow.\n\nOnce.\n\n:param int n: In cents.\n:returns: n", "Pay\nnow.\n\nOnce."),
        ("Pay.\n\nExample:\n    pay(1)\n\nArgs:\n    n: In cents.", "Pay.\n\nExamples:\npay(1)"),
        (
            "Pay.\n\nParameters\n----------\nm, n : int\n    In cents.\n\nNotes\n-----\nOnce.",
            "Pay.\n\nNotes:\nOnce.",
        ),
    ],
)
def test_a_docstring_describes_the_tool_and_its_parameters(docstring, description):
    def pay(n: int): ...

    pay.__doc__, toolbox = docstring, Toolbox()
    toolbox.add(pay)
    declared = toolbox.declarations()[0]["function"]
    assert declared.get("description") == description
    assert declared["parameters"]["properties"]["n"]["description"] == "In cents."


def test_a_function_that_cannot_be_declared_raises(toolbox):
    def opaque(value: object = None, *rest): ...

    with pytest.raises(TypeError, match="parameters="):
        toolbox.add(opaque)
    with pytest.raises(ValueError, match="already"):
        toolbox.add(lambda: None, name="pay")
