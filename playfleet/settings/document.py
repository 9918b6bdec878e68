"""YAML as plain data whose keys remember where they were written.

Values stay text until the schema reads them, so `3e-4` is a number where a number is wanted, and
a behavior called `007` or `No` keeps its name. No tag is ever executed.
"""

import re
from pathlib import Path
from typing import Any

import yaml

from playfleet.core.errors import UsageError

MAX_BYTES = 2**20
MAX_DEPTH = 32
MAX_VALUES = 50_000  # with aliases expanded

_NO_BREAK_SPACE = "\N{NO-BREAK SPACE}"
_NO_BREAK_CURE = "It has no-break spaces, as text from a web page does. Replace them with spaces."
_STANDARD = "tag:yaml.org,2002:"
_DUMPED = re.compile(r"python/(tuple|object(/apply|/new)?:(mlagents\..*|collections\.defaultdict))")


class Key(str):
    """A config key that remembers where it was written: `file:line`, or a flag."""

    where: str

    @classmethod
    def at(cls, where: str, name: str) -> "Key":
        """Make the key `name`, as written at `where`."""
        key = cls(name)
        key.where = where
        return key


def find_key(block: dict[str, Any], name: str) -> Key | None:
    """Return the block's own `Key` object for a name, which knows where it was written."""
    return next((key for key in block if key == name and isinstance(key, Key)), None)


def read(path: Path, notes: list[str]) -> dict[str, Any]:
    """Read a config file's top-level block. Raises UsageError if it is unreadable or empty."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        cure = "Give the path of a trainer config, a YAML file."
        raise UsageError(f"{path}: cannot be read ({error.strerror}). {cure}") from error
    if len(content) > MAX_BYTES:
        raise UsageError(f"{path}: is larger than the limit of 1 MiB. Is it a trainer config?")
    data = parse(content, str(path), notes)
    if not data or not isinstance(data, dict):
        found = "is not made of `key: value` lines" if data else "is empty"
        raise UsageError(f"{path}: {found}. A trainer config begins with `behaviors:`.")
    return data


def parse(content: bytes | str, source: str, notes: list[str]) -> Any:
    """Parse YAML into dicts, lists, text and None. Bytes are UTF-8, or UTF-16 with its mark."""
    try:
        reader = _YamlReader(content, source, notes)
        root = reader.get_single_node()
        return root and reader.plain(root, depth=0)
    except yaml.reader.ReaderError as error:
        line = 1 + _text(content[: error.position]).count("\n")
        raise UsageError(
            f"{source}:{line}: holds a character that is not UTF-8 text ({error.reason}). "
            "Remove it, or save the file as UTF-8."
        ) from error
    except yaml.MarkedYAMLError as error:
        raise UsageError(_syntax_message(error, source, _text(content))) from error


def _text(content: bytes | str) -> str:
    """Decode leniently, for use in messages only."""
    return content if isinstance(content, str) else content.decode(errors="replace")


def _syntax_message(error: yaml.MarkedYAMLError, source: str, text: str) -> str:
    mark, problem = error.problem_mark, error.problem or ""
    if mark is None:
        return f"{source}: is not valid YAML: {error}"
    cure = "Check the indentation, and that each key has a colon and a space after it."
    if r"'\t'" in problem:
        cure = "YAML takes spaces here, not tabs."
    elif "'`'" in problem:
        cure = "Remove the ``` lines that came with the copied text."
    elif _NO_BREAK_SPACE in text:
        cure = _NO_BREAK_CURE
    elif "escape" in problem:
        cure = "Put a path with backslashes in single quotes, or in none."
    elif "another document" in problem:
        cure = "A config is one document. Remove the `---` line."
    found = ", ".join(filter(None, [error.context, problem]))
    return f"{source}:{mark.line + 1}: is not valid YAML: {found}. {cure}\n{mark.get_snippet()}"


class _YamlReader(yaml.SafeLoader):
    def __init__(self, content: bytes | str, source: str, notes: list[str]) -> None:
        super().__init__(content)
        self._source = source
        self._notes = notes
        self._depth = 0
        self._written = 0
        self._expanded = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        self._depth += 1
        self._written += 1
        self._check_limits(self.get_mark(), self._depth, self._written)
        node = super().compose_node(parent, index)
        self._depth -= 1
        return node

    def plain(self, node: yaml.Node, depth: int) -> Any:
        self._expanded += 1
        self._check_limits(node.start_mark, depth, self._expanded)
        tag = node.tag.removeprefix(_STANDARD)
        if _DUMPED.fullmatch(tag):
            self._notes.append(f"{self._source}: its Python tags were read as data, and not run.")
            if tag.startswith(("python/object/apply", "python/object/new")):
                return self._call(node, depth)
        elif node.tag not in self.yaml_constructors:
            raise UsageError(
                f"{self._where(node.start_mark)}: the tag '{tag}' is not part of a trainer config. "
                "Write the value itself."
            )
        if isinstance(node, yaml.MappingNode):
            return self._block(node, depth)
        if isinstance(node, yaml.SequenceNode):
            return [self.plain(item, depth + 1) for item in node.value]
        return None if tag == "null" else node.value

    def _call(self, node: yaml.Node, depth: int) -> Any:
        """A dumped dict keeps its content in `dictitems`, and an enum in its one argument."""
        if isinstance(node, yaml.MappingNode):
            items = [value for key, value in node.value if key.value == "dictitems"]
        else:
            items = [item for item in node.value if getattr(item, "tag", "") == f"{_STANDARD}str"]
        return self.plain(items[0], depth + 1) if items else {}

    def _block(self, node: yaml.MappingNode, depth: int) -> dict[str, Any]:
        inherited: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for key_node, value_node in node.value:
            where, value = self._where(key_node.start_mark), self.plain(value_node, depth + 1)
            if not isinstance(key_node, yaml.ScalarNode):
                raise UsageError(f"{where}: a key is a list or a block. Write a name.")
            if key_node.value.startswith(_NO_BREAK_SPACE):
                raise UsageError(f"{where}: this line is not indented. {_NO_BREAK_CURE}")
            if key_node.tag == f"{_STANDARD}merge":
                for block in value if isinstance(value, list) else [value]:
                    if not isinstance(block, dict):
                        raise UsageError(f"{where}: `<<` takes a block, such as `*name`.")
                    inherited = block | inherited
                continue
            key = Key.at(where, key_node.value)
            if key in own:
                self._notes.append(f"{where}: {key} is a duplicate key. This last one counts.")
                del own[key]
            own[key] = value
        return {key: value for key, value in inherited.items() if key not in own} | own

    def _check_limits(self, mark: Any, depth: int, values: int) -> None:
        if depth > MAX_DEPTH:
            found = f"is nested deeper than the limit of {MAX_DEPTH} levels"
        elif values > MAX_VALUES:
            found = f"has more than the limit of {MAX_VALUES} values, with aliases expanded"
        else:
            return
        raise UsageError(f"{self._where(mark)}: the config {found}. Is it a trainer config?")

    def _where(self, mark: Any) -> str:
        return f"{self._source}:{mark.line + 1}"
