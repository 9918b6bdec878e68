"""The command lines that the manual shows."""

import re
import shlex
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]


def commands(page):
    """The arguments of each `playfleet` line in a page's code."""
    text = page.read_text(encoding="utf-8").replace("\\\n", " ")
    lines = re.findall(r"^ *(?:ray job submit .* -- )?playfleet ([a-z].*)$", text, re.MULTILINE)
    prose = re.sub(r"```.*?```|^ {4}.*?$", "", text, flags=re.DOTALL | re.MULTILINE)
    return [shlex.split(line, comments=True) for line in lines if line not in prose]
