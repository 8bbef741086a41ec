"""Bring the tables that the README and the manual quote up to date with `results/tables/`.

A page quotes one between `<!-- results/tables/NAME.md -->` and `<!-- end -->`.
"""

import re
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
QUOTE = re.compile(r"(<!-- (results/tables/\w+\.md) -->\n).*?(<!-- end -->)", re.DOTALL)


def up_to_date(page: str) -> str:
    def quote(found: re.Match) -> str:
        _heading, table = (ROOT / found[2]).read_text("utf-8").split("\n\n", 1)
        return f"{found[1]}\n{table}\n{found[3]}"

    return QUOTE.sub(quote, page)


if __name__ == "__main__":
    for path in PAGES:
        path.write_text(up_to_date(path.read_text("utf-8")), "utf-8")
