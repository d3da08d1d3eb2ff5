"""The comparison as an SVG: one bar for each row, on a logarithmic scale."""

import math
from html import escape

from .harness import Row

_LINE, _LABELS, _EVEN, _PER_DOUBLING, _WIDTH = 20, 660, 830, 52, 1080


def _bar(row: Row, top: int) -> list[str]:
    length = math.log2(row.ratio) * _PER_DOUBLING
    label = escape(f"{row.subject}; beside {row.peer}".replace("`", ""))
    colour = "#2b6cb0" if length > 0 else "#c05621"
    return [
        f'<text x="{_LABELS}" y="{top + 11}" text-anchor="end">{label}</text>',
        f'<rect x="{_EVEN + min(length, 0):.0f}" y="{top}" width="{abs(length):.0f}" '
        f'height="14" fill="{colour}"/>',
        f'<text x="{_EVEN + max(length, 0) + 5:.0f}" y="{top + 11}">{row.ratio:.2f}</text>',
    ]


def draw(sections: dict[str, list[Row]]) -> str:
    parts, top = [], 2 * _LINE
    for title, rows in sections.items():
        coordinates = f'x="{_LABELS}" y="{top + 13}" text-anchor="end"'
        parts.append(f'<text {coordinates} font-weight="bold">{escape(title)}</text>')
        for row in rows:
            top += _LINE
            parts += _bar(row, top)
        top += _LINE * 3 // 2
    opening = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{top}" '
        'font-family="sans-serif" font-size="12">',
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text x="{_EVEN}" y="20" text-anchor="middle" font-weight="bold">'
        "the peer is ahead ← times as fast → sse-machine is ahead</text>",
    ]
    axis = f'<path d="M{_EVEN} 32V{top - 10}" stroke="black"/></svg>\n'
    return "\n".join([*opening, *parts, axis])
