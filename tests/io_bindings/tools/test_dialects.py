import base64
import json
import zlib
from functools import partial

import pydantic
import pytest
from openai.types.responses.response_input_item import ResponseInputItem

from io_bindings import Toolbox
from sse_machine import StreamMachine
from sse_machine._dialects import NAMES, find_dialect
from tests.io_bindings.tools.support import build_verdict


@pytest.fixture
def toolbox():
    def approve(call):
        toolbox.approved.append((call.namespace, call.name))
        return True

    toolbox = Toolbox(approve)
    toolbox.approved = []
    toolbox.add(lambda: "top", name="delete")
    toolbox.add(lambda: "crm", name="delete", namespace="crm")
    toolbox.add(lambda: "found", name="find", namespace="crm", strict=True)
    return toolbox


def build_responses_verdict(*items):
    output = [
        {"call_id": f"c{index}", "status": "completed", **item} for index, item in enumerate(items)
    ]
    event = {"type": "response.completed", "response": {"status": "completed", "output": output}}
    machine = StreamMachine(dialect="responses")
    machine.feed(f"data: {json.dumps(event)}\n\n".encode())
    machine.end()
    return machine.verdict


@pytest.mark.parametrize("dialect", NAMES)
def test_every_dialect_reads_back_its_own_declarations_and_results(toolbox, dialect):
    definition = find_dialect(dialect)
    body = definition.tools.build_request_fields(toolbox.declarations(dialect))
    declared = definition.requests.declared_tools(body)
    assert "delete" in declared and declared.keys() & {"find", "crm__find"}
    verdict = build_verdict(("delete", {}), ("crm__delete", {}), ("none", {}), dialect=dialect)
    body = {definition.requests.input_key: verdict.to_messages() + toolbox.run(verdict)}
    sent = definition.tools.find_results(json.loads(json.dumps(body)))
    assert all(a in b.content for a, b in zip(("top", "crm", "no tool"), sent, strict=True))
    assert toolbox.approved == [(None, "delete"), ("crm", "delete")]
    assert toolbox.run(build_verdict(dialect=dialect)) == []
    for malformed in (5, [5], [{"content": 5, "parts": 5, "type": 5}]):
        assert definition.tools.find_results({definition.requests.input_key: malformed}) == []


def test_responses_groups_a_namespace_and_the_others_join_it_to_the_name(toolbox):
    top, crm = toolbox.declarations("responses")
    assert (top["name"], crm["type"], crm["name"]) == ("delete", "namespace", "crm")
    assert [(t["name"], t["strict"]) for t in crm["tools"]] == [("delete", False), ("find", True)]
    flat = [("delete", None), ("crm__delete", None), ("crm__find", True)]
    for tools in (
        [t["function"] for t in toolbox.declarations()],
        toolbox.declarations("messages"),
    ):
        assert [(tool["name"], tool.get("strict")) for tool in tools] == flat


def test_a_call_runs_only_the_tool_of_its_own_namespace(toolbox):
    toolbox.add(lambda: "lookalike", name="hr__delete")
    calls = [
        {"type": "function_call", "name": name, "namespace": namespace, "arguments": "{}"}
        for namespace, name in [
            ("crm", "delete"),
            ("delete", "delete"),
            ("hr", "delete"),
            (None, "find"),
        ]
    ]
    assert [each["output"] for each in toolbox.run(build_responses_verdict(*calls))] == [
        "crm",
        "top",
        "Error: there is no tool named 'delete' in 'hr'",
        "Error: there is no tool named 'find'",
    ]


@pytest.mark.parametrize("names", [{"name": "crm__find"}, {"name": "a", "namespace": "a"}])
def test_a_name_that_collides_with_another_is_refused(toolbox, names):
    with pytest.raises(ValueError):
        toolbox.add(lambda: None, **names)


@pytest.mark.parametrize(
    "names",
    [
        {},
        *({"name": name} for name in ("crm.find", "a b", "é", "a\n", "a" * 65)),
        {"name": "a", "namespace": "c.rm"},
        {"name": "a" * 60, "namespace": "crm"},
    ],
)
def test_a_name_that_providers_refuse_is_refused_when_the_tool_is_added(toolbox, names):
    toolbox.add(lambda: None, name="A-1_" * 16)
    with pytest.raises(ValueError, match="providers refuse"):
        toolbox.add(lambda: None, **names)


def test_a_generator_is_refused_since_its_body_would_never_run(toolbox):
    def pay():
        yield "paid"

    async def pay_async():
        yield "paid"

    for function in (pay, pay_async, partial(pay)):
        with pytest.raises(TypeError, match="generator"):
            toolbox.add(function)


def test_a_responses_result_keeps_its_calls_caller(toolbox):
    call = {"type": "function_call", "name": "delete", "arguments": "{}"}
    caller = {"type": "program", "caller_id": "p1"}
    calls = call | {"caller": caller}, call, {"type": "shell_call", "caller": caller}
    results = toolbox.run(build_responses_verdict(*calls))
    assert [each.get("caller", "none") for each in results] == [caller, "none", caller]


def test_strict_mode_keeps_the_constraints_that_its_provider_takes():
    toolbox = Toolbox(strict=True)
    field_schema = {"type": "string", "maxLength": 5, "format": "novel"}
    toolbox.add(
        lambda x: x, name="f", parameters={"properties": {"x": field_schema}, "required": ["x"]}
    )
    assert toolbox.declarations()[0]["function"]["parameters"]["properties"]["x"] == {
        "type": "string",
        "maxLength": 5,
        "description": '{"format": "novel"}',
    }
    assert "maxLength" not in toolbox.declarations("messages")[0]["input_schema"]["properties"]["x"]


BUILTINS = ["shell_call", "local_shell_call", "apply_patch_call", "computer_call"]
BUILTINS += ["tool_search_call", "video_read_call", "video_metadata_call"]


@pytest.mark.parametrize("kind", [*BUILTINS, "custom_tool_call"])
def test_a_call_that_is_no_function_gets_a_result_of_the_shape_in_openais_sdk(toolbox, kind):
    toolbox.add(lambda **anything: "ran", name=kind, parameters={})
    item = {"type": kind, "execution": "client", "name": kind, "input": "x"}
    [result] = toolbox.run(build_responses_verdict(item))
    assert result["call_id"] == "c0" and result["type"].startswith(kind.removesuffix("_call"))
    assert not toolbox.approved
    # The SDK's types ask for `id` here, but OpenAI's own agents library sends `call_id` instead.
    result |= {"id": "c0"} if kind == "local_shell_call" else {}
    pydantic.TypeAdapter(ResponseInputItem).validate_python(result)


def test_a_computer_calls_screenshot_is_a_real_image(toolbox):
    [result] = toolbox.run(build_responses_verdict({"type": "computer_call"}))
    image = base64.b64decode(result["output"]["image_url"].partition(",")[2])
    data = image[image.index(b"IDAT") : image.index(b"IEND") - 8]
    assert zlib.decompress(data[4:]) == bytes(5)
    assert zlib.crc32(data).to_bytes(4, "big") + bytes(4) + b"IEND" in image
