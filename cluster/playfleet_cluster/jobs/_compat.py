"""What the Jobs client knows about Ray beyond its documented HTTP interface."""

import os
from pathlib import Path


def package_upload_path(name: str) -> str:
    """Return the route, below `/api/`, by which Ray's own client uploads a package.

    Ray documents no other way to upload. If the route changes, the head's 404 is reported.
    """
    return f"packages/gcs/{name}"


def auth_token_file() -> Path:
    """Return the file in which Ray's tools keep the token. RAY_AUTH_TOKEN works without it."""
    return Path(os.environ.get("RAY_AUTH_TOKEN_PATH") or "~/.ray/auth_token").expanduser()
