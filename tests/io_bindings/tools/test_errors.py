"""What the model and the log get of an exception."""

import logging
import threading
from dataclasses import dataclass
from typing import Annotated

import anyio
import attrs
import msgspec
import pydantic
import pytest
from pydantic import AfterValidator, BaseModel, Field

from io_bindings import Toolbox, ToolError, ToolRefused
from io_bindings._tools.results import serialize_result
from tests.io_bindings.tools.support import ToolHarness, build_verdict, get_contents

SECRET = "hunter2"


@pytest.fixture(autouse=True)
def check_log_has_no_content(caplog):
    caplog.set_level(logging.DEBUG, "sse_machine")
    yield
    for record in caplog.get_records("call"):
        assert SECRET not in repr(vars(record)) and "connect_database" not in repr(vars(record))


def run_tool(function, **options):
    toolbox = Toolbox(**options)
    toolbox.add(function)
    verdict = build_verdict((function.__name__, {}))
    [text] = get_contents(toolbox.run(verdict))
    assert get_contents(anyio.run(toolbox.arun, verdict)) == [text]
    return text


@pytest.mark.parametrize("options", [{}, {"timeout": 30, "concurrency": 2}])
@pytest.mark.parametrize(
    ("error", "expected", "logged"),
    [
        (OSError(SECRET), "OSError", "OSError"),
        (TimeoutError(SECRET), "TimeoutError", "TimeoutError"),
        (ExceptionGroup(SECRET, [KeyError(SECRET)]), "ExceptionGroup", "KeyError"),
        (
            ExceptionGroup(SECRET, [ExceptionGroup(SECRET, [ToolError("a")]), OSError(SECRET)]),
            "a; OSError",
            "OSError",
        ),
        (ToolError("no such account"), "no such account", None),
    ],
)
def test_only_a_tool_error_sends_its_message(caplog, options, error, expected, logged):
    def connect_database():
        raise error from ValueError("hunter2")

    assert run_tool(connect_database, **options) == f"Error: {expected}"
    location = f'"{__file__}", line {connect_database.__code__.co_firstlineno + 1}'
    if logged:
        assert all(each in caplog.text for each in (logged, location, "from ValueError"))
    else:
        assert not caplog.records


def test_on_error_gets_the_exception_and_may_send_its_message():
    def connect_database():
        raise OSError(SECRET)

    assert run_tool(connect_database, on_error=lambda call, error: str(error)) == SECRET


def test_an_exception_after_the_timeout_is_logged(caplog):
    released, threads = threading.Event(), []

    def connect_database():
        threads.append(threading.current_thread())
        released.wait(30)
        raise OSError(SECRET)

    text = run_tool(connect_database, timeout=0.05)
    released.set()
    for thread in threads:
        thread.join()
    assert text.startswith("Error: TimeoutError: the tool did not finish in 0.05 s")
    assert "OSError" in caplog.text


def build_hints(error):
    """Hints that take `{"n": 1}`, and raise `error` from a validator or a constructor."""

    def fail(*_):
        raise error

    @dataclass
    class Record:
        n: Annotated[int, msgspec.Meta(le=5)]
        __post_init__ = fail

    class Struct(msgspec.Struct):
        n: int
        __post_init__ = fail

    @attrs.define
    class Attrs:
        n: int = attrs.field(validator=fail)

    class Model(BaseModel):
        n: Annotated[int, AfterValidator(lambda n: fail())]

    return [Record, Struct, Attrs, Model, Model | Record]


@pytest.mark.parametrize("index", range(5))
@pytest.mark.parametrize("error_type", [ValueError, AssertionError, TypeError, OSError, ToolError])
def test_a_validator_or_constructor_sends_only_a_tool_error_message(caplog, index, error_type):
    text = ToolHarness(build_hints(error_type(SECRET))[index]).run_rejected({"n": 1})
    assert (SECRET in text) == (error_type is ToolError)
    assert (error_type.__name__ in caplog.text) == (error_type is not ToolError)


def test_msgspec_does_not_quote_a_constructor_exception():
    @pydantic.dataclasses.dataclass
    class Outer:
        inner: build_hints(ValueError(SECRET))[0]

    assert SECRET not in ToolHarness(Outer).run_rejected({"inner": {"n": 1}})


def test_a_refusal_has_the_validation_error_as_its_cause():
    errors = []
    toolbox = Toolbox(on_error=lambda call, error: errors.append(error))

    @toolbox.add
    def pay(x: build_hints(ValueError(SECRET))[3]): ...

    assert get_contents(toolbox.run(build_verdict(("pay", {"x": {"n": 1}})))) == [
        "Error: 'x.n': ValueError"
    ]
    assert isinstance(errors[0], ToolRefused) and SECRET in str(errors[0].__cause__)


class Account(BaseModel, arbitrary_types_allowed=True):
    password: str = Field(SECRET, exclude=True)
    pages: range = range(2)


class Unserializable(Account):
    @pydantic.field_serializer("pages")
    def serialize_pages(self, pages):
        raise OSError(SECRET)


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (OSError(SECRET), "OSError"),
        ([1, OSError(SECRET)], '[1,"OSError"]'),
        (Account(), '{"pages":"range(0, 2)"}'),
        ([1, Unserializable()], '[1,"<Unserializable could not be serialized>"]'),
    ],
)
def test_serializing_a_result_sends_no_exception_message_or_excluded_field(value, expected):
    def connect_database():
        return value

    assert run_tool(connect_database) == expected


def test_a_result_with_a_lone_surrogate_shows_no_exception_message():
    result = {"report\udc80.txt": OSError("password")}
    assert serialize_result(result) == '{"report\\udc80.txt":"OSError"}'


def test_a_result_with_a_cycle_or_a_tuple_key_shows_no_exception_message():
    result = {(1, "a"): [OSError(SECRET), 2, None]}
    result["self"] = result
    assert serialize_result(result) == '{"[1,\\"a\\"]":["OSError",2,null],"self":"..."}'
