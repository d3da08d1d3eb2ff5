"""Generates docs/signatures.md: `python -m tests.project.signatures > docs/signatures.md`."""

import dataclasses
import enum
import inspect
import itertools

from tests.project import surface

INTRODUCTION = """# Signatures

This page is generated from the code. Names on one line share their parameters, which \
[options](options.md) explains."""


def format_default(value):
    if dataclasses.is_dataclass(value) and value == type(value)():
        return f"{type(value).__name__}()"
    return repr(value.value if isinstance(value, enum.Enum) else value)


def format_parameters(function):
    """Return the parameter list of `function`, with its defaults and without annotations."""
    parts = []
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind is parameter.KEYWORD_ONLY and not any(p[0] == "*" for p in parts):
            parts.append("*")
        prefix = {parameter.VAR_POSITIONAL: "*", parameter.VAR_KEYWORD: "**"}.get(parameter.kind)
        has_default = parameter.default is not parameter.empty
        default = f"={format_default(parameter.default)}" if has_default else ""
        if name != "self":
            parts.append(f"{prefix or ''}{name}{default}")
    return f"({', '.join(parts)})"


def list_signatures():
    """Yield (module, name, parameters) for each public name and each method with a default."""
    lines = {line.partition("(")[0]: line for line in surface.lines()}
    for module, name, value in surface.public_objects():
        has_signature = "(" in lines.get(f"{module}.{name}", "")
        yield module, name, format_parameters(value) if has_signature else ""
        for member in dir(value) if inspect.isclass(value) else ():
            if "=" in lines.get(f"{module}.{name}.{member}", "").partition("(")[2]:
                yield module, f"{name}.{member}", format_parameters(getattr(value, member))


def build_page():
    sections = [INTRODUCTION]
    for module, signatures in itertools.groupby(list_signatures(), key=lambda each: each[0]):
        names_by_parameters = {}
        for _, name, parameters in signatures:
            names_by_parameters.setdefault(parameters, []).append(name)
        other_names = names_by_parameters.pop("", [])
        items = [
            "- " + "".join(f"`{name}`, " for name in others) + f"`{last}{parameters}`"
            for parameters, (*others, last) in names_by_parameters.items()
        ]
        if other_names:
            items.append("- Other names: " + ", ".join(f"`{name}`" for name in other_names))
        sections += [f"## {module}", "\n".join(items)]
    return "\n\n".join(sections) + "\n"


if __name__ == "__main__":
    print(build_page(), end="")
