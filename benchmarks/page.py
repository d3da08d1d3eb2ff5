"""Puts results into RESULTS.md, whose prose stays as it is.

Each table stands between `<!-- table: NAME -->` and `<!-- end -->`.
"""

import re


def with_table(page: str, name: str, table: str) -> str:
    match = re.search(rf"<!-- table: {name} -->\n(.*?)<!-- end -->", page, re.DOTALL)
    if not match:
        raise SystemExit(f"RESULTS.md has no marker for the table {name}")
    return f"{page[: match.start(1)]}\n{table}\n\n{page[match.end(1) :]}"
