"""Whole objects below one URI: all that is asked of S3, GCS or any other file system of Arrow's."""

import posixpath
import string
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple
from urllib.parse import quote

from pyarrow import ArrowException, fs

from playfleet.core.errors import UsageError
from playfleet.settings.uris import without_credentials

GCS_RETRY_SECONDS = 10  # left alone, each request to a store that is down is retried for 15 minutes


class Entry(NamedTuple):
    size: int
    written: float  # Unix seconds, by the store's clock


def file_system(uri: str) -> tuple[fs.FileSystem, str]:
    """And the path within it. The URI may have spaces and accents, as people type them."""
    if uri.startswith(("gs://", "gcs://")) and "retry_limit_seconds=" not in uri:
        uri += f"{'&' if '?' in uri else '?'}retry_limit_seconds={GCS_RETRY_SECONDS}"
    system, path = fs.FileSystem.from_uri(quote(uri, safe=string.punctuation))
    return system, path


class Store:
    """Names have forward slashes, and "" is the URI itself. Every failure is an OSError."""

    def __init__(self, uri: str) -> None:
        self._shown = without_credentials(uri)
        try:
            self._system, root = file_system(uri)
        except (OSError, ArrowException, ImportError, ValueError) as error:
            raise self.refusal(error) from None
        self._root: str = root.rstrip("/")

    def __str__(self) -> str:
        return self._shown

    def has(self, name: str = "") -> bool:
        with _as_os_error():
            return bool(self._system.get_file_info(self._path(name)).is_file)

    def size(self, name: str = "") -> int:
        with _as_os_error():
            return int(self._system.get_file_info(self._path(name)).size or 0)

    def list(self, folder: str = "") -> dict[str, Entry]:
        """Every object below `folder`, by its name from there."""
        root = self._path(folder)
        with _as_os_error():
            found = self._system.get_file_info(fs.FileSelector(root, True, recursive=True))
        return {
            each.path[len(root) + 1 :]: Entry(each.size, each.mtime_ns / 1e9)
            for each in found
            if each.is_file
        }

    def read(self, name: str = "") -> bytes:
        with _as_os_error(), self._system.open_input_stream(self._path(name), None) as stream:
            return bytes(stream.read())

    def write(self, name: str, content: bytes) -> None:
        try:
            self._put(name, content)
        except OSError:  # some systems have real folders, and a URI may allow making the bucket
            with _as_os_error():
                self._system.create_dir(posixpath.dirname(self._path(name)))
            self._put(name, content)

    def delete(self, name: str) -> None:
        with suppress(FileNotFoundError), _as_os_error():
            self._system.delete_file(self._path(name))

    def refusal(self, error: Exception) -> UsageError:
        reason = without_credentials(str(error)).rstrip(". ")
        return UsageError(
            f"{self} cannot be used: {reason}. Check the scheme (such as s3:// or gs://), "
            "that the bucket exists and can be reached, and the credentials."
        )

    @contextmanager
    def on_trial(self) -> Iterator[None]:
        """For a command's first requests, where a failure is more likely a slip than an outage."""
        try:
            yield
        except OSError as error:
            raise self.refusal(error) from None

    def _path(self, name: str) -> str:
        return f"{self._root}/{name}".rstrip("/")

    def _put(self, name: str, content: bytes) -> None:
        with _as_os_error(), self._system.open_output_stream(self._path(name), None) as stream:
            stream.write(content)


@contextmanager
def _as_os_error() -> Iterator[None]:
    try:
        yield
    except ArrowException as error:
        raise OSError(str(error)) from None
