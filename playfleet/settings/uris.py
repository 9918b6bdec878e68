"""Locations that are a path or a URI. A URI may end in a query, and may hold credentials."""

import re
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

from playfleet.core.home import expand_user

_USER = re.compile(r"(?<=://)[^/@:\s]*:(?!\d+/)[^\s?]*@")
_SECRET = re.compile(r"(?<=[?&])\w*(secret|key|token|sig|password)\w*=[^&\s]*&?", re.IGNORECASE)


def parse_location(text: str | Path) -> Path | str:
    """Return a Path for a local location, file:// included, and otherwise the URI as text."""
    if isinstance(text, Path) or "://" not in text:
        return expand_user(text)
    if text.lower().startswith("file:///"):
        from urllib.request import url2pathname  # here, since it brings in HTTP and TLS

        return Path(url2pathname(urlsplit(text).path))
    return text


def join_location(parent: Path | str, name: str) -> Path | str:
    """Append a name to a path or URI. An absolute `name` replaces the parent, as with paths."""
    if "://" in name:
        return parse_location(name)
    if isinstance(parent, Path):
        return parent / name
    if Path(name).is_absolute():
        return Path(name)
    path, mark, query = parent.partition("?")
    return f"{path.rstrip('/')}/{quote(name.rstrip('/'))}{mark}{query}"


def split(uri: str) -> tuple[str, str]:
    """Return the parent's URI, and the last name. A bucket is its own parent."""
    path, mark, query = uri.partition("?")
    parent, _, name = path.rstrip("/").rpartition("/")
    return (uri, "") if parent.endswith(":/") else (f"{parent}{mark}{query}", unquote(name))


def parent_and_name(location: Path | str) -> tuple[Path | str, str]:
    """Split a URI, or a path after resolving it, into its parent and its last name."""
    if isinstance(location, Path):
        return location.resolve().parent, location.resolve().name
    return split(location)


def without_credentials(text: str) -> str:
    """Remove the user, password and secret query values from a URI. Paths are unchanged."""
    return _SECRET.sub("", _USER.sub("", text)) if "://" in text else text
