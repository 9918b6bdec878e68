"""Places that are given as a URI, which may end in a query and may hold credentials."""

import re
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

from playfleet.core.home import expand_user

_USER = re.compile(r"(?<=://)[^/@:\s]*:(?!\d+/)[^\s?]*@")
_SECRET = re.compile(r"(?<=[?&])\w*(secret|key|token|sig|password)\w*=[^&\s]*&?", re.IGNORECASE)


def parse_location(text: str | Path) -> Path | str:
    """A Path for what is on this machine, file:// included, and otherwise the URI."""
    if isinstance(text, Path) or "://" not in text:
        return expand_user(text)
    if text.lower().startswith("file:///"):
        from urllib.request import url2pathname  # here, since it brings in HTTP and TLS

        return Path(url2pathname(urlsplit(text).path))
    return text


def join_location(parent: Path | str, name: str) -> Path | str:
    """As with paths, a `name` that is absolute stands for itself."""
    if "://" in name:
        return parse_location(name)
    if isinstance(parent, Path):
        return parent / name
    if Path(name).is_absolute():
        return Path(name)
    path, mark, query = parent.partition("?")
    return f"{path.rstrip('/')}/{quote(name.rstrip('/'))}{mark}{query}"


def split(uri: str) -> tuple[str, str]:
    """The parent's URI, and the last name. A bucket is its own parent."""
    path, mark, query = uri.partition("?")
    parent, _, name = path.rstrip("/").rpartition("/")
    return (uri, "") if parent.endswith(":/") else (f"{parent}{mark}{query}", unquote(name))


def parent_and_name(parse_location: Path | str) -> tuple[Path | str, str]:
    if isinstance(parse_location, Path):
        return parse_location.resolve().parent, parse_location.resolve().name
    return split(parse_location)


def without_credentials(text: str) -> str:
    return _SECRET.sub("", _USER.sub("", text)) if "://" in text else text
