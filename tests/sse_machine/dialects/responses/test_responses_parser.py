"""How the events of a Responses stream become calls, text and a turn."""

import json

import pytest

from sse_machine import Limits, Policy, Request, ToolProgress, Usage
from sse_machine._classifier.requests import describe_request
from sse_machine._dialects import find_dialect, find_dialect_by_path
from sse_machine._json import parse_lazy_object
from sse_machine._request import unpack
from tests.sse_machine.dialects.chat.sdk import run_relay
from tests.sse_machine.dialects.responses.events import (
    CALL,
    CLICK,
    MESSAGE,
    REQUEST,
    SHELL,
    TOOLS,
    assemble_output,
    build_completed,
    build_created,
    build_fragment,
    build_item_added,
    build_item_done,
    build_request,
    event,
    validate_response,
)
from tests.support import BASE_URL, DONE, STOP, data, get_tool_calls, run_response

NAMESPACE = {"type": "namespace", "name": "system", "tools": TOOLS}
COUNTED = {"output_tokens": 5}
TWO_KEYS = {"a": 1, "twin": 2}
AWAITED = {**CALL, "status": "in_progress", "caller": {"type": "program", "caller_id": "c0"}}
SEARCH = {"type": "tool_search_call", "id": "s1", "call_id": "c1", "execution": "client"}


def duplicate_key(body):
    return body.replace(b'"twin"', b'"a"')


@pytest.mark.parametrize(
    "body",
    [
        build_item_added()
        + build_fragment('{"a"')
        + build_fragment(": 1}")
        + build_item_done()
        + build_completed(CALL),
        build_item_added() + build_fragment('{"a"') + build_completed(CALL),
        build_item_added()
        + event("function_call_arguments.done", arguments='{"a": 1}')
        + build_item_done()
        + build_completed(),
        build_item_added()
        + build_item_done()
        + event("function_call_arguments.done", arguments="")
        + build_completed(MESSAGE),
        build_item_added(output_index=None)
        + build_fragment("{", output_index=None, item_id="f1")
        + build_completed(CALL),
        build_fragment("{") + build_completed(CALL),
        build_item_added({"type": "function_call"}) + build_item_done() + build_completed(),
        build_item_done() + build_completed({**CALL, "arguments": {"a": 1}}),
        build_completed(CALL),
        build_item_added() + build_item_done(id="f0") + build_completed(CALL),
        build_item_done(id="f0", call_id="c0") + build_completed(CALL),
        build_item_added({**CALL, "id": None}, output_index=None)
        + build_fragment("{", output_index=None, item_id="c1")
        + build_completed(CALL),
        build_item_done() + event("completed", response={"usage": COUNTED}),
        build_item_done({"type": "web_search_call", "status": "failed"}) + build_completed(CALL),
        build_item_added()
        + build_item_done()
        + build_fragment("")
        + build_completed({**CALL, "arguments": '{"a":1}'}),
        build_item_done()
        + event("function_call_arguments.done", arguments="{}")
        + build_completed(),
        build_item_added(output_index=None)
        + build_fragment("{", output_index=None, item_id="f1")
        + event("output_item.done", item=CALL, output_index=None)
        + build_completed(),
        build_item_added()
        + build_fragment("{", output_index=None, item_id="f1")
        + build_item_done()
        + build_completed(),
        event("output_item.added") + build_completed(CALL),
        b"event: response.output_item.done\n" + data({"item": CALL}) + build_completed(),
        build_created("r0")
        + build_created(kind="in_progress")
        + build_created()
        + build_completed(CALL),
        build_item_done()
        + build_completed(
            status=None, usage=COUNTED, incomplete_details={"reason": None}, stop_reason=128
        ),
        build_item_done()
        + build_completed(incomplete_details={"reason": ""}, stop_reason="TOOL_CALLS"),
        build_item_done()
        + build_completed(stop_reason="end_turn", error_type="", base_resp={"status_code": 0}),
        build_item_done() + event("done", response={"status": "completed"}),
        build_item_done() + event("done", response={}) + build_completed(),
        build_item_done() + build_completed(CALL, error={"code": "", "message": ""}),
        build_item_done() + event("other", x_groq={"id": "a"}, error=None) + build_completed(),
    ],
)
def test_released(body):
    verdict = validate_response(body)
    assert get_tool_calls(verdict) == [("rm", {"a": 1})]
    assert [item for item in verdict.to_messages() if "call_id" in item] == [CALL]
    output = assemble_output(run_relay(REQUEST, [build_created(), body], pace=1)[1])
    assert [(each["call_id"], each["arguments"]) for each in output if "call_id" in each] == [
        ("c1", verdict.tool_calls[0].raw_arguments)
    ]


@pytest.mark.parametrize(
    ("body", "failure"),
    [
        (build_item_done(), "missing_end_marker"),
        (build_item_done() + DONE, "invalid_frame"),
        (build_item_added() + build_fragment(7), "invalid_frame"),
        (build_item_done() + build_completed(CALL, kind="failed"), "provider_error"),
        (
            build_item_done() + data({"type": "error", "message": "m"}) + build_completed(),
            "provider_error",
        ),
        (build_item_done() + build_completed(CALL, kind="incomplete"), "truncated_by_provider"),
        (build_item_done() + event("incomplete"), "truncated_by_provider"),
        (build_item_done(status="in_progress") + build_completed(), "truncated_by_provider"),
        (
            build_item_done(AWAITED, caller={"type": "direct"}) + build_completed(),
            "truncated_by_provider",
        ),
        (
            build_item_done(AWAITED, status="incomplete") + build_completed(),
            "truncated_by_provider",
        ),
        (build_item_done(AWAITED) + build_completed(kind="incomplete"), "truncated_by_provider"),
        (build_item_done(AWAITED, arguments='{"a": ') + build_completed(), "incomplete_tool_call"),
        (
            build_item_added() + build_item_done(call_id="c2") + build_completed(),
            "incomplete_tool_call",
        ),
        (
            build_item_added(SEARCH)
            + build_item_done(SEARCH, id="s2", call_id="c2")
            + build_completed(),
            "incomplete_tool_call",
        ),
        (
            build_item_done() + build_completed(error={"code": "", "message": "No."}),
            "provider_error",
        ),
        (build_completed({**MESSAGE, "status": "incomplete"}, CALL), "truncated_by_provider"),
        (
            build_item_added() + build_fragment('{"a": 1}') + build_completed(),
            "incomplete_tool_call",
        ),
        (
            build_item_added() + build_fragment('{"b"') + build_item_done() + build_completed(CALL),
            "incomplete_tool_call",
        ),
        (build_item_done() + build_fragment(" ") + build_completed(), "incomplete_tool_call"),
        (build_item_done() + build_completed({**CALL, "arguments": "{}"}), "incomplete_tool_call"),
        (build_item_done() + build_completed({**CALL, "name": "other"}), "incomplete_tool_call"),
        (
            build_item_done(call_id="c0", arguments="{}") + build_completed(CALL),
            "incomplete_tool_call",
        ),
        (
            build_item_added({**CALL, "call_id": "c0"}) + build_completed(CALL),
            "incomplete_tool_call",
        ),
        (build_completed(CALL, CALL), "incomplete_tool_call"),
        (build_item_added(SHELL) + build_item_done() + build_completed(), "incomplete_tool_call"),
        (build_item_done(call_id=None) + build_completed(), "incomplete_tool_call"),
        (build_item_done(CLICK) + build_completed({**CLICK, "action": {}}), "incomplete_tool_call"),
        (
            build_item_done(SHELL, input="{}") + build_completed({**SHELL, "input": " {}"}),
            "incomplete_tool_call",
        ),
        (
            build_item_added(SHELL)
            + build_fragment("l")
            + build_item_done(SHELL)
            + build_completed(),
            "incomplete_tool_call",
        ),
        (
            build_item_added(SHELL) + build_item_done(name="shell") + build_completed(),
            "incomplete_tool_call",
        ),
        (build_fragment("{") + build_completed(), "incomplete_tool_call"),
        (
            build_item_added()
            + event("function_call_arguments.done", arguments="{}")
            + build_completed(CALL),
            "incomplete_tool_call",
        ),
        (
            build_item_done(namespace="a") + build_completed({**CALL, "namespace": "b"}),
            "incomplete_tool_call",
        ),
        (build_item_done(arguments='{"a": 1, "a": 1}') + build_completed(), "incomplete_tool_call"),
        (
            build_item_done() + build_completed({**CALL, "arguments": '{"a": 2, "a": 1}'}),
            "incomplete_tool_call",
        ),
        (
            duplicate_key(build_item_done(arguments=TWO_KEYS)) + build_completed(),
            "incomplete_tool_call",
        ),
        (
            duplicate_key(build_completed({**CALL, "arguments": {"b": [TWO_KEYS]}})),
            "incomplete_tool_call",
        ),
        *(
            (duplicate_key(build_completed({**CLICK, key: TWO_KEYS})), "incomplete_tool_call")
            for key in ("action", "actions", "operation", "arguments")
        ),
        (
            build_item_done() + build_completed(incomplete_details={"reason": "other"}),
            "truncated_by_provider",
        ),
        (build_item_done() + build_completed(stop_reason="Length"), "truncated_by_provider"),
        (build_item_done() + build_completed(status=None, stop_reason="abort"), "provider_error"),
        (build_item_done() + build_completed(status="cancelled"), "truncated_by_provider"),
        (
            build_item_done() + event("done", response={"status": "incomplete"}),
            "truncated_by_provider",
        ),
        (
            build_item_done() + event("done", response={"status": "in_progress"}),
            "truncated_by_provider",
        ),
        (build_item_done() + event("done", response={"status": "failed"}), "provider_error"),
        (build_item_done() + event("failed"), "provider_error"),
        (build_item_done() + event("done"), "missing_end_marker"),
        (event("done", response={"output": [MESSAGE, CALL]}), "missing_end_marker"),
        (build_item_done() + event("done", response={"output": [MESSAGE]}), "missing_end_marker"),
        (
            build_item_done()
            + build_created("r2")
            + build_item_done(call_id="c2")
            + build_completed(),
            "spliced_response",
        ),
        (
            build_item_added() + build_created() + build_created() + build_completed(CALL),
            "spliced_response",
        ),
        (build_item_added(MESSAGE) + build_created() + build_completed(CALL), "spliced_response"),
        (
            build_created()
            + build_item_done({"type": "reasoning"})
            + build_created()
            + build_completed(CALL),
            "spliced_response",
        ),
        (
            event("output_text.delta", delta="a") + build_created() + build_completed(),
            "spliced_response",
        ),
        (event("audio.delta", delta="a") + build_created() + build_completed(), "spliced_response"),
        (
            build_item_added() + event("output_item.done") + build_completed(),
            "incomplete_tool_call",
        ),
        (build_item_done() + build_created(), "missing_end_marker"),
        (build_item_done(call_id=7) + build_completed(), "invalid_frame"),
        (build_item_done(arguments=7) + build_completed(), "invalid_frame"),
    ],
)
def test_rejected(body, failure):
    assert validate_response(body).failure == failure
    verdict, sent = run_relay(REQUEST, [build_created(), body], pace=1)
    assert (verdict.failure, b"_call" in sent, b"completed" in sent) == (failure, False, False)


def test_a_call_that_the_models_program_awaits_is_complete_while_in_progress():
    body = (
        build_item_added(AWAITED)
        + build_fragment(CALL["arguments"], item_id="f1")
        + build_item_done(AWAITED)
    )
    body += build_completed(AWAITED)
    assert (
        get_tool_calls(validate_response(body))
        == get_tool_calls(validate_non_streaming(output=[AWAITED]))
        == [("rm", {"a": 1})]
    )
    [item] = assemble_output(run_relay(REQUEST, [build_created(), body])[1])
    assert item == {**AWAITED, "parsed_arguments": None}


def test_a_builtin_call_has_the_id_of_its_done_item():
    body = (
        build_item_added({**SEARCH, "call_id": "c0"})
        + build_item_done(SEARCH)
        + build_completed(SEARCH)
    )
    assert [call.id for call in validate_response(body).tool_calls] == ["c1"]
    sent = run_relay(REQUEST, [build_created(), body])[1]
    assert (assemble_output(sent), b'"c0"' in sent) == ([SEARCH], False)


def test_two_calls_at_one_index_stay_two():
    assert (
        len(
            validate_response(
                build_item_done(), build_item_done(call_id="c2"), build_completed()
            ).tool_calls
        )
        == 2
    )


def test_a_custom_call_is_ours_unless_a_known_request_did_not_declare_it():
    def build_stream(item):
        fragments = event("custom_tool_call_input.delta", delta="l")
        input_done = event("custom_tool_call_input.done", input="ls")
        return (
            build_item_added(item)
            + fragments
            + input_done
            + build_item_done(item)
            + build_completed(item)
        )

    [call] = validate_response(build_stream(SHELL)).tool_calls
    assert (call.kind, call.raw_arguments, call.arguments) == ("custom", "ls", {})
    hosted = build_stream({**SHELL, "name": "x_search"})
    assert validate_response(hosted).state == "completed"
    assert validate_response(hosted, request=None, dialect="responses").state == "released"


@pytest.mark.parametrize(
    ("body", "state"),
    [
        ({"prompt": {"id": "p"}, "tools": [{"type": "web_search"}]}, "released"),
        ({"input": ["Hi", {"type": "additional_tools", "tools": TOOLS}]}, "released"),
        ({"input": [{"type": "tool_search_output", "tools": TOOLS}]}, "released"),
        ({"previous_response_id": "r"}, "released"),
        ({"conversation": "c"}, "released"),
        ({"input": [{"type": "configuration_update", "tools": {"add": TOOLS}}]}, "released"),
        (
            {"input": [{"type": "configuration_update", "tools": {"replace": [NAMESPACE]}}]},
            "released",
        ),
        ({"input": [{"type": "configuration_update", "tools": {"add": []}}]}, "completed"),
        ({"input": [{"type": "message", "tools": TOOLS}]}, "completed"),
        ({"input": [{"type": "item_reference", "id": "i"}]}, "released"),
        ({"input": [{"type": "compaction"}]}, "released"),
        ({"conversation": "c", "tools": [{"type": "web_search_preview"}, TOOLS[0]]}, "released"),
        ({"prompt": {"id": "p"}, "tools": [{"type": "x_search"}]}, "released"),
        ({"previous_response_id": "r", "tools": [{"type": "x_search"}]}, "completed"),
    ],
)
def test_a_custom_tool_may_be_declared_outside_the_tools(body, state):
    own = Request.streaming(BASE_URL, body, dialect="responses")
    guarded = describe_request(
        "http://h", "", *find_dialect_by_path("/responses"), parse_lazy_object(own.content)
    )
    assert guarded.tools == unpack(own)[0].tools
    assert validate_response(build_completed(SHELL), request=own).state == state
    assert validate_response(build_item_added(SHELL), build_completed(), request=own).ok == (
        state == "completed"
    )


@pytest.mark.parametrize(
    "item", [CLICK, {**CLICK, "type": "tool_search_call", "execution": "client"}]
)
def test_other_items_for_the_client_are_builtin_calls(item):
    body = build_item_done(item) + build_completed({**item, "id": "k2"})
    [call] = validate_response(body, policy=Policy(require_valid_arguments=True)).tool_calls
    assert (call.kind, call.id, call.name, call.arguments) == ("builtin", "c1", item["type"], item)


@pytest.mark.parametrize(
    "item",
    [
        {"type": "shell_call", "call_id": "c1", "environment": {"type": "container_reference"}},
        {"type": "tool_search_output", "call_id": "c1", "execution": "client"},
    ],
)
def test_what_the_provider_ran_is_no_call(item):
    verdict = validate_response(
        build_item_added(item),
        event("shell.delta", delta="x"),
        event("queued"),
        build_completed(item),
    )
    assert (verdict.state, verdict.to_messages()) == ("completed", [item])


def test_a_tool_in_a_namespace_is_declared():
    assert get_tool_calls(
        validate_response(build_completed({**CALL, "name": "now", "arguments": ""}))
    ) == [("now", {})]


def test_blank_arguments_need_every_namespace_to_agree():
    other = {"name": "now", "parameters": {"required": ["zone"]}}
    for tools in ([*TOOLS, other], [other, *TOOLS]):
        request = Request(BASE_URL, {"tools": tools}, dialect="responses")
        assert not validate_response(
            build_completed({**CALL, "name": "now", "arguments": ""}), request=request
        ).ok


def test_the_turn_keeps_encrypted_reasoning():
    reasoning = {"type": "reasoning", "id": "r1"}
    verdict = validate_response(
        event("reasoning_summary_text.delta", delta="Hm"),
        build_item_done(reasoning, encrypted_content="sealed"),
        event("output_text.delta", delta="Hi"),
        event("refusal.delta", delta="No"),
        build_item_done(MESSAGE),
        build_completed(
            reasoning, MESSAGE, kind="incomplete", incomplete_details={"reason": "max_tokens"}
        ),
    )
    assert verdict.to_messages() == [{**reasoning, "encrypted_content": "sealed"}, MESSAGE]
    assert (verdict.thinking, verdict.text, verdict.refusal) == ("Hm", "Hi", "No")
    assert (verdict.finish_reason, verdict.observation.finish_class) == ("incomplete", "length")


def test_text_is_found_without_deltas_and_sent_back_without_an_item():
    assert (
        validate_response(build_item_done(MESSAGE), build_completed(MESSAGE)).text
        == validate_response(build_completed(MESSAGE)).text
        == "Hi"
    )
    bare = validate_response(event("output_text.delta", delta="Hi"), build_completed())
    assert bare.to_messages() == [{"role": "assistant", "content": "Hi"}]


@pytest.mark.parametrize(
    "loaded",
    [
        {"type": "tool_search_output", "execution": "server", "tools": [NAMESPACE]},
        {"type": "additional_tools", "tools": TOOLS},
        {"type": "configuration_update", "tools": {"add": TOOLS}},
    ],
)
def test_a_custom_tool_may_be_loaded_by_this_very_response(loaded):
    request = build_request(tools=[{"type": "tool_search"}])
    assert validate_response(build_completed(loaded, SHELL), request=request).state == "released"
    assert (
        validate_response(build_completed(loaded, {**SHELL, "name": "x"}), request=request).state
        == "completed"
    )
    for declaration in (build_item_added(loaded), build_item_done(loaded)):
        verdict, sent = run_relay(
            request, [build_created(), declaration, build_item_added(SHELL, output_index=1)]
        )
        assert (verdict.failure, b"custom_tool_call" in sent) == ("missing_end_marker", False)


def test_a_custom_call_without_a_name_is_validated():
    assert (
        validate_response(build_item_added({**SHELL, "name": ""}), build_completed()).failure
        == "incomplete_tool_call"
    )


def test_the_namespace_tells_two_tools_of_one_name_apart():
    other = {**CALL, "id": "f2", "call_id": "c2"}
    parts = [
        build_created(),
        build_item_done(namespace="files"),
        build_item_added({**SHELL, "call_id": "c3", "namespace": "os"}, output_index=1),
    ]
    parts.append(build_completed(CALL, {**SHELL, "call_id": "c3"}, other))
    verdict, sent = run_relay(REQUEST, parts)
    assert [call.namespace for call in verdict.tool_calls] == ["files", "os", None]
    for items in (verdict.to_messages(), assemble_output(sent)):
        assert [item.get("namespace") for item in items] == ["files", "os", None]


def test_changing_a_builtin_call_does_not_change_the_turn():
    verdict = validate_response(build_completed(CLICK))
    verdict.tool_calls[0].arguments["action"]["type"] = "drag"
    assert verdict.to_messages() == [CLICK]


@pytest.mark.parametrize("kind", ["local_shell_call", "shell_call", "apply_patch_call"])
def test_a_builtin_call_may_gain_a_status_and_empty_fields(kind):
    item = {**CLICK, "type": kind}
    verdict = validate_response(
        build_item_done(item), build_completed({**item, "status": "completed", "caller": None})
    )
    assert get_tool_calls(verdict) == [(kind, item)]


def test_new_ids_in_the_final_output_are_matched_in_order():
    old = [build_item_done(call_id=f"o{n}", name=f"t{n}") for n in range(3)]
    new = [{**CALL, "call_id": f"n{n}", "name": f"t{n}"} for n in range(3)]
    verdict = validate_response(*old, build_completed(new[0], {**new[1], "call_id": "o1"}, new[2]))
    assert [call.id for call in verdict.tool_calls] == ["n0", "o1", "n2"]


@pytest.mark.parametrize(
    "error",
    [
        event("queued", error={"message": "Busy.", "code": "busy"}),
        event("queued", error_type="busy", error_message="Busy."),
        event("queued", x_groq={"error": {"message": "Busy.", "code": "busy"}}),
        event("queued", base_resp={"status_code": "busy", "status_msg": "Busy."}),
        data({"object": "error", "message": "Busy.", "code": "busy"}),
        data({"type": "error", "message": "Busy.", "code": "busy"}),
        build_completed({"type": 7}, error={"message": "Busy.", "code": "busy"}),
    ],
)
def test_an_error_counts_in_each_form(error):
    provider_error = validate_response(build_item_done(), error, build_completed()).provider_error
    assert (provider_error.message, provider_error.code) == ("Busy.", "busy")


@pytest.mark.parametrize("fields", [{"error_type": "a"}, {"error_message": "a"}])
def test_an_error_may_stand_on_a_delta(fields):
    assert (
        validate_response(
            build_item_added(), build_fragment("{", **fields), build_completed(CALL)
        ).failure
        == "provider_error"
    )


DETAILS = {
    "input_tokens_details": {"cached_tokens": 4},
    "output_tokens_details": {"reasoning_tokens": 5},
}


@pytest.mark.parametrize(
    "names", [("input_tokens", "output_tokens"), ("prompt_tokens", "completion_tokens")]
)
@pytest.mark.parametrize(
    "ending", [{}, {"kind": "failed"}, {"output": [{"type": 7}]}, {"kind": "done", "status": None}]
)
def test_the_usage_is_kept_however_the_response_ends(names, ending):
    usage = {names[0]: 1, names[1]: 2, "total_tokens": 3, **DETAILS}
    assert validate_response(build_completed(usage=usage, **ending)).usage == Usage(
        input_tokens=1, output_tokens=2, total_tokens=3, cached_tokens=4, reasoning_tokens=5
    )


def test_output_tokens_at_the_cap_are_a_token_limit():
    body = build_completed(CALL, usage={"output_tokens": 9})
    assert (
        validate_response(body, request=build_request(max_output_tokens=9)).failure
        == "truncated_by_provider"
    )
    assert validate_response(body, request=build_request(max_output_tokens=8)).ok


@pytest.mark.parametrize(
    ("ending", "is_truncated"),
    [
        (event("incomplete"), True),
        (build_completed(status="incomplete"), True),
        (build_completed(status="cancelled"), True),
        (build_completed(incomplete_details={"reason": "other"}), True),
        (build_completed(MESSAGE, stop_reason="length"), True),
        (build_completed(stop_reason="safety"), True),
        (build_completed({**MESSAGE, "status": "incomplete"}, {"status": "incomplete"}), True),
        (build_completed({"type": "web_search_call", "status": "incomplete"}), False),
        (build_completed(stop_reason="other"), False),
    ],
)
def test_require_complete_text(ending, is_truncated):
    ending = event("output_text.delta", delta="a") + ending
    assert validate_response(ending).ok
    assert validate_response(ending, policy=Policy(require_complete_text=True)).ok != is_truncated


@pytest.mark.parametrize(
    "container_fields", [{"container_id": "k"}, {"environment": {"container_id": "k"}}]
)
def test_what_the_next_request_may_need_is_on_the_verdict(container_fields):
    verdict = validate_response(
        build_created("r0", conversation={"id": "c"}),
        build_created("r2"),
        build_completed(container_fields, id=7, conversation=""),
    )
    assert verdict.response_id == "r2"
    assert verdict.provider_fields == {"conversation": {"id": "c"}, "container": {"id": "k"}}


def test_the_turn_is_made_from_the_done_items_and_the_final_output():
    thought = {"type": "reasoning", "id": "r"}
    second = {**MESSAGE, "id": "m2", "content": "!"}
    verdict = validate_response(
        build_item_done(thought),
        build_item_done(MESSAGE),
        build_item_done(second),
        build_completed({**thought, "encrypted_content": "e"}, CALL),
    )
    assert verdict.to_messages() == [{**thought, "encrypted_content": "e"}, MESSAGE, second, CALL]
    assert verdict.text == "Hi!"
    verdict = validate_response(
        build_item_done({"type": "a", "x": 1}),
        build_item_done(thought, x=1),
        build_completed({"type": "a"}, {**thought, "type": "b"}),
    )
    assert verdict.to_messages() == [{"type": "a"}, {**thought, "type": "b"}]
    verdict = validate_response(
        build_item_done(MESSAGE), event("output_text.delta", delta="!"), build_completed()
    )
    assert verdict.to_messages() == [MESSAGE, {"role": "assistant", "content": "!"}]
    assert validate_response(
        event("output_text.delta", delta="Hi"), build_completed(MESSAGE)
    ).to_messages() == [MESSAGE]


@pytest.mark.parametrize(
    "part",
    [
        lambda n: build_item_added({**SHELL, "name": f"{n:0200}"}, output_index=n),
        lambda n: build_item_added({**CALL, "id": f"{n:0200}"}, output_index=n),
        lambda n: build_item_added({"type": "additional_tools", "tools": [{"name": f"{n:050}"}]}),
        lambda n: build_item_done({**MESSAGE, "id": f"{n:0200}"}),
    ],
)
def test_all_that_is_kept_counts_against_the_limit(part):
    verdict = run_response(map(part, range(50)), REQUEST, limits=Limits(content_bytes=6000))[-1]
    assert verdict.cause == "content_bytes"


def validate_non_streaming(policy=Policy(), **fields):  # noqa: B008
    request = Request.whole(BASE_URL, {"tools": TOOLS}, dialect="responses")
    return run_response(
        [json.dumps({"object": "response", **fields}).encode()], request, policy=policy
    )[-1]


@pytest.mark.parametrize(
    ("status", "alone", "under_flags", "with_a_call"),
    [
        ("completed", "completed", None, None),
        (None, "completed", "missing_finish_reason", None),
        (0, "completed", "missing_finish_reason", None),
        ("incomplete", "completed", "truncated_by_provider", "truncated_by_provider"),
        ("failed", "rejected", "provider_error", "provider_error"),
        ("queued", "unconfirmed", None, "truncated_by_provider"),
        ("in_progress", "unconfirmed", None, "truncated_by_provider"),
        ("cancelled", "unconfirmed", "missing_end_marker", "truncated_by_provider"),
        (7, "unconfirmed", "missing_end_marker", "truncated_by_provider"),
    ],
)
def test_a_non_streaming_response_is_validated_by_its_status(
    status, alone, under_flags, with_a_call
):
    assert validate_non_streaming(status=status, output=[MESSAGE]).state == alone
    assert (
        validate_non_streaming(Policy.strict(), status=status, output=[MESSAGE]).failure
        == under_flags
    )
    assert validate_non_streaming(status=status, output=[CALL]).failure == with_a_call


def test_a_non_streaming_response_has_its_text_thinking_and_refusal_in_its_items():
    thought = {"type": "reasoning", "content": [{"text": "a"}], "summary": [{"text": "b"}, 7]}
    refusal = {"type": "message", "content": [{"type": "refusal", "refusal": "No."}]}
    other = {"type": "other", "content": [{"text": "x", "refusal": "x"}]}
    output = [
        thought,
        MESSAGE,
        refusal,
        other,
        thought,
        {"type": "message", "content": "!"},
        refusal,
    ]
    verdict = validate_non_streaming(
        output=[*output, None], error={"code": "", "message": ""}, usage=7
    )
    assert (verdict.thinking, verdict.text, verdict.refusal) == ("abab", "Hi!", "No.No.")
    assert verdict.to_messages() == output


def test_a_non_streaming_response_may_be_an_error():
    assert validate_non_streaming(object="error", message="Busy.").provider_error.message == "Busy."
    verdict = validate_non_streaming(
        error={"message": "Busy.", "code": ""}, usage={"total_tokens": 1}
    )
    assert (verdict.provider_error.message, verdict.usage.total_tokens) == ("Busy.", 1)


def test_another_dialect_knows_these_events_by_their_name_or_their_type():
    for body in (event("queued"), b"event: response.queued\n" + data({"a": 1})):
        assert validate_response(body, DONE, request=None).cause == "dialect"
    assert validate_response(data({"object": "response"}), request=None).cause == "dialect"
    assert validate_response(data({"type": 7}), data({"type": "other"}), STOP, request=None).ok


@pytest.mark.parametrize(
    ("method", "path", "expected"),
    [
        ("DELETE", "/v1/responses/r1", None),
        ("GET", "/v1/responses/r1/input_items", None),
        ("POST", "/v1/responses/input_tokens", False),
        ("POST", "/v1/responses/compact", False),
        ("UPGRADE", "/v1/responses", True),
        ("UPGRADE", "/v1/realtime", True),
        ("UPGRADE", "/socket", None),
    ],
)
def test_which_other_requests_can_bring_calls(method, path, expected):
    assert find_dialect("responses").requests.is_unvalidated(method, path) is expected


@pytest.mark.parametrize(
    "choice", [{"type": "custom"}, {"type": "allowed_tools", "mode": "required"}]
)
def test_other_ways_to_force_a_call(choice):
    assert unpack(build_request(tool_choice=choice))[0].forces_call


def test_a_function_has_its_schema_and_a_custom_tool_none():
    tools = [{"name": "a", "parameters": {"type": "object"}}, *TOOLS, *TOOLS]
    assert unpack(build_request(tools=tools))[0].tools == {
        "a": {"type": "object"},
        "now": {},
        "shell": None,
    }


LATER = {**CLICK, "id": "k2", "call_id": "c2"}


@pytest.mark.parametrize(
    ("body", "failure"),
    [
        (build_item_added() + build_fragment('{"b"') + build_item_done(), "incomplete_tool_call"),
        (build_item_done() + build_fragment(" ") + build_fragment(""), "incomplete_tool_call"),
        (
            build_item_done()
            + build_fragment(" ")
            + build_item_done(LATER)
            + build_item_done(LATER),
            "incomplete_tool_call",
        ),
        (
            build_item_done() + build_fragment(" ") + build_item_done(arguments='{"a":1}'),
            "incomplete_tool_call",
        ),
        (build_item_done(status="in_progress") + build_item_done(LATER), "truncated_by_provider"),
    ],
)
def test_no_later_event_clears_an_inconsistency(body, failure):
    assert validate_response(body, build_completed()).failure == failure


def test_an_object_may_be_all_the_arguments_and_blank_ones_may_be_respelled():
    assert get_tool_calls(validate_response(build_completed({**CALL, "arguments": {"a": 1}}))) == [
        ("rm", {"a": 1})
    ]
    assert validate_response(
        build_item_done(arguments="{}"), build_completed({**CALL, "arguments": " "})
    ).ok


def test_a_call_is_shown_as_soon_as_it_is_added():
    assert run_response([build_item_added()], REQUEST)[0] == ToolProgress(0, "rm", "")


def test_the_type_says_what_an_event_is_whatever_its_name_or_its_item():
    assert validate_response(b"event: other\n" + build_completed(CALL)).state == "released"
    assert validate_response(event("other", item=CALL), build_completed()).state == "completed"


def test_a_delta_of_a_call_is_never_taken_for_another_items():
    assert (
        validate_response(build_item_added(MESSAGE), build_fragment("{"), build_completed()).failure
        == "incomplete_tool_call"
    )


def test_the_id_and_the_finish_reason_come_from_the_terminal_event_if_it_has_them():
    assert validate_response(build_created("r0"), build_completed()).response_id == "r1"
    verdict = validate_response(build_created("r0"), build_completed(id="", status=None))
    assert (verdict.response_id, verdict.finish_reason) == ("r0", None)


@pytest.mark.parametrize("item", [{**CLICK, "action": "a" * 2000}, {**CALL, "arguments": "{}"}])
def test_comparing_a_finished_call_again_counts_against_the_limit(item):
    first = {**item, "arguments": "{%s}" % (" " * 2000)} if "arguments" in item else item
    again = {**item, "action": None} if "action" in item else item
    parts = [build_item_done(first), *[build_item_done(again)] * 10]
    assert (
        run_response(parts, REQUEST, limits=Limits(content_bytes=10_000))[-1].cause
        == "content_bytes"
    )
