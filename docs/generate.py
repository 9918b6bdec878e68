"""Rewrites what follows the marker in settings.md and cli.md: `python docs/generate.py`."""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic.fields import FieldInfo

from playfleet.settings.flags import DEPRECATED, FLAGS
from playfleet.settings.sections import SECTIONS
from playfleet.settings.values import INT32_MAX, Block
from playfleet_cluster.cli.parser import build_parser

MARKER = "<!-- Below this line, the page is written by docs/generate.py. -->\n"
KINDS = {"integer": "whole", "boolean": "true, false", "string": "text", "array": "list"}


def table(header: list[str], rows: list[list[str]]) -> str:
    """Format a Markdown table."""
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def values(schema: dict[str, Any]) -> str:
    """Describe the values that a setting's JSON schema allows."""
    schema, *others = schema.get("anyOf", [schema])
    if "enum" in schema:
        return ", ".join(f"`{choice}`" for choice in schema["enum"])
    kind = schema.get("type", "object")
    words = [KINDS.get(kind, "block" if kind == "object" else kind)]
    for key, sign in (("minimum", "≥"), ("exclusiveMinimum", ">"), ("maximum", "≤")):
        if abs(schema.get(key, INT32_MAX)) < INT32_MAX:
            words.append(f"{sign} {schema[key]:g}")
    if schema.get("multipleOf") == 2:
        words.append("even")
    words += [f"or `{other['const']}`" for other in others if "const" in other]
    return ", ".join(words)


def default(field: FieldInfo) -> str:
    """Describe a setting's default, which is left blank for a block or a list."""
    if field.is_required():
        return "required"
    return "" if field.default_factory else f"`{json.dumps(field.default)}`".replace('"', "")


def settings() -> Iterator[str]:
    """Yield the paragraphs of settings.md: a heading and a table for each block of the config."""
    first_place: dict[type[Block], str] = {}
    for section in SECTIONS:
        heading = f"### {section.place or 'Top level'}"
        yield f"{heading} ({section.when})" if section.when else heading
        if section.block in first_place:
            yield f"As `{first_place[section.block]}`."
            continue
        first_place[section.block] = section.place
        schemas = section.block.model_json_schema()["properties"]
        rows = [
            [f"`{key}`", values(schemas[key]), default(field), field.description or ""]
            for key, field in section.block.model_fields.items()
        ]
        yield table(["Key", "Values", "Default", "Meaning"], rows)


def argument(action: argparse.Action) -> list[str]:
    """Return an argument's row: its name, its help, and the config key that it sets."""
    name = " ".join([*action.option_strings[-1:], str(action.metavar or "")]).strip()
    key = f"`{FLAGS[action.option_strings[0]].key}`" if name.split()[0] in FLAGS else ""
    return [f"`{name}`", action.help or "", key]


def commands() -> Iterator[str]:
    """Yield the paragraphs of cli.md: a heading and a table for each command."""
    parsers = build_parser().commands
    of_train = {action.dest for action in parsers["train"].arguments()}
    for name, parser in parsers.items():
        shared = of_train if name == "check" else {"help", "debug"}
        rows = [argument(action) for action in parser.arguments() if action.dest not in shared]
        yield f"## playfleet {name}"
        if name == "check":
            yield f"{parser.description} It takes every argument of `train`."
        else:
            yield f"{parser.description}"
        columns = ["Argument", "Meaning", "Key"][: 3 if name == "train" else 2]
        yield table(columns, [row[: len(columns)] for row in rows])
    yield "## Deprecated flags"
    yield "\n".join(f"- {warning}" for warning in DEPRECATED.values())


def pages() -> dict[Path, str]:
    """Return the text that each page should have, by its path."""
    result = {}
    for name, parts in (("settings.md", settings()), ("cli.md", commands())):
        path = Path(__file__).with_name(name)
        written = path.read_text(encoding="utf-8").partition(MARKER)[0]
        result[path] = written + MARKER + "\n" + "\n\n".join(parts) + "\n"
    return result


if __name__ == "__main__":
    for page, text in pages().items():
        page.write_text(text, encoding="utf-8", newline="\n")
