"""Prints the README's picture: the part of `sse-machine demo` that rejects a truncated call.

python scripts/draw_demo.py > docs/demo.svg
"""

import subprocess
import sys
from html import escape

_DEMO = [sys.executable, "-c", "from io_bindings._cli import main; main()", "demo"]
_LINE, _MARGIN, _WIDTH = 18, 12, 640
_COLOURS = {"arrived": "#e3b341", "REJECTED": "#ff7b72"}


def draw_svg(lines: list[str]) -> str:
    height = len(lines) * _LINE + 2 * _MARGIN
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{height}" '
        'font-family="monospace" font-size="13">',
        '<rect width="100%" height="100%" rx="6" fill="#161b22"/>',
    ]
    for number, line in enumerate(lines):
        coordinates = f'x="{_MARGIN}" y="{_MARGIN + number * _LINE + 13}"'
        colour = _COLOURS.get(line.split()[0], "#c9d1d9")
        parts.append(
            f'<text {coordinates} fill="{colour}" xml:space="preserve">{escape(line)}</text>'
        )
    return "\n".join([*parts, "</svg>"])


if __name__ == "__main__":
    scenarios = subprocess.check_output(_DEMO, text=True).split("\n\n")
    print(draw_svg(next(scenario for scenario in scenarios if "REJECTED" in scenario).splitlines()))
