"""Prints all that a program may rely on: `python -m tests.project.surface`."""

import dataclasses
import enum
import importlib
import inspect
import json
import shutil
import tempfile

import typer
from typer.testing import CliRunner

from io_bindings._cli import app
from io_bindings.testing import Provider
from sse_machine._types import enums as _vocabulary
from sse_machine.testing import Answer
from tests.support import ROOT

MODULES = (
    "sse_machine",
    "sse_machine.testing",
    "sse_machine.testing.strategies",
    "io_bindings",
    "io_bindings.guard",
    "io_bindings.proxy",
    "io_bindings.testing",
)
# Their constructors are private.
_MADE_BY_US = (
    "AsyncStream",
    "AuditReport",
    "AuditedForm",
    "Installed",
    "Relay",
    "Settings",
    "Stream",
    "Verdict",
)
# Members of public classes that only the package itself uses.
_UNDOCUMENTED = ("abort", "detach_call", "is_mid_response", "send_request")
_OF_DRIVERS = {
    *("continuation", "document", "end_of_file", "expect", "framing", "get_output_counter"),
    *("has_invalid_text", "head", "listen", "parsed", "parser", "reject", "replay"),
    *("set_sniffer", "snapshot"),
}


def public_objects():
    for module in map(importlib.import_module, MODULES):
        for name in module.__all__:
            yield module.__name__, name, getattr(module, name)


def commands(command=None, words=()):
    command = command or typer.main.get_command(app)
    for name, each in getattr(command, "commands", {}).items():
        yield from commands(each, (*words, name))
    if not hasattr(command, "commands"):
        yield " ".join(words), [option.opts[0] for option in command.params]


def _signature(function):
    signature = inspect.signature(function)
    kept = [each for each in signature.parameters.values() if each.name != "self"]
    bare = [each.replace(annotation=each.empty) for each in kept]
    text = str(signature.replace(parameters=bare, return_annotation=signature.empty))
    return f"{text}{' async' * inspect.iscoroutinefunction(function)}"


def _class_lines(name, kind):
    if issubclass(kind, enum.Enum):
        yield from (f"{name}.{member.name} = {member.value}" for member in kind)
        return
    if issubclass(kind, Exception) or kind.__name__ in _MADE_BY_US:
        yield name
    else:
        yield name + _signature(kind)
    fields = (
        [each.name for each in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else []
    )
    hidden = {*dir(Exception), "add_note", *_UNDOCUMENTED}
    hidden |= _OF_DRIVERS if kind.__name__ == "StreamMachine" else set()
    for member in sorted({*dir(kind), *fields} - hidden):
        value = getattr(kind, member, None)
        if not member.startswith("_"):
            yield f"{name}.{member}{_signature(value) if inspect.isroutine(value) else ''}"


def _keys(prefix, value):
    for each in value if isinstance(value, list) else [value]:
        for key, member in each.items() if isinstance(each, dict) else ():
            yield f"{prefix}.{key}"
            if key != "arguments":
                yield from _keys(f"{prefix}.{key}", member)


def _json_keys():
    with tempfile.TemporaryDirectory() as directory, Provider(Answer("Hi")) as provider:
        ledger = ["--ledger", shutil.copy(ROOT / "tests/data/ledger-v1.sqlite", directory)]
        for name, arguments, given in (
            ("replay", [str(ROOT / "tests/data/capture-v1.jsonl")], None),
            ("replay", ["-"], '{"error": "No."}'),
            ("probe", ["--base-url", provider.base_url, "--model", "m"], None),
            ("settings", [], None),
            ("ledger list", ledger, None),
            ("ledger report", ledger, None),
        ):
            result = CliRunner().invoke(app, [*name.split(), *arguments, "--json"], input=given)
            yield from _keys(f"{name} --json: ", json.loads(result.stdout))


def lines():
    for module, name, value in public_objects():
        if inspect.isclass(value):
            yield from _class_lines(f"{module}.{name}", value)
        else:
            yield f"{module}.{name}{_signature(value) if inspect.isfunction(value) else ''}"
    for words in _vocabulary.StrEnum.__subclasses__():
        if words.__module__ == _vocabulary.__name__:
            yield f"{words.__name__}: {' '.join(words)}"
    for name, options in commands():
        yield f"sse-machine {name} {' '.join(options)}".strip()
    yield from dict.fromkeys(_json_keys())


if __name__ == "__main__":
    print(*lines(), sep="\n")
