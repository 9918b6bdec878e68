"""Whole objects below one URI: all that is asked of S3, GCS or any other file system of Arrow's."""

import io
import posixpath
import re
import secrets
import string
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from mmap import mmap
from typing import NamedTuple
from urllib.parse import quote

from pyarrow import ArrowException, fs

from playfleet.core.errors import UsageError
from playfleet.settings.uris import without_credentials

GCS_RETRY_SECONDS = 10  # left alone, each request to a store that is down is retried for 15 minutes
PART_BYTES = 10 * 2**20  # as Arrow divides an upload
READ_BYTES = 64 * 2**20  # in one request; left alone, Arrow makes one for every 16 KB
READ_ATTEMPTS = 5

_ATOMIC_WRITES = ("s3", "gcs")  # others, such as Azure, empty an object as they begin to write it
_DRAFT = re.compile(r"\.[0-9a-f]{16}\.draft")


class Entry(NamedTuple):
    """An object in a listing."""

    size: int
    written: float  # Unix seconds, by the store's clock


def file_system(uri: str) -> tuple[fs.FileSystem, str]:
    """Arrow's file system for a URI, and the path in it. The URI may have spaces and accents."""
    if uri.startswith(("gs://", "gcs://")) and "retry_limit_seconds=" not in uri:
        uri += f"{'&' if '?' in uri else '?'}retry_limit_seconds={GCS_RETRY_SECONDS}"
    system, path = fs.FileSystem.from_uri(quote(uri, safe=string.punctuation))
    return system, path


class ObjectStore:
    """Reads and writes whole objects below one URI. Every failure is an OSError.

    Names have forward slashes, and "" is the URI itself. A write that is cut short leaves the old
    object, and a read gives one version of it.
    """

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
        """Whether an object of this name exists."""
        with _as_os_error():
            return bool(self._system.get_file_info(self._path(name)).is_file)

    def size(self, name: str = "") -> int:
        """An object's size in bytes, or 0 if there is none."""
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
        """Return an object's content.

        Arrow asks for the size and then for that many bytes, perhaps of a newer version, so it is
        checked.
        """
        path = self._path(name)
        for _ in range(READ_ATTEMPTS):
            with _as_os_error(), self._system.open_input_stream(path, None) as stream:
                content = io.BytesIO()  # whose value is not a second copy
                while content.write(stream.read(READ_BYTES)) == READ_BYTES:
                    pass
                if self._system.get_file_info(path).size == content.tell():
                    return content.getvalue()
        raise OSError(f"{name or self} changes too often to be read")

    def write(self, name: str, content: bytes | mmap) -> None:
        """Replace an object."""
        try:
            self._put(name, content)
        except OSError:  # some systems have real folders, and a URI may allow making the bucket
            with _as_os_error():
                self._system.create_dir(posixpath.dirname(self._path(name)))
            self._put(name, content)

    def delete(self, name: str) -> None:
        """Delete an object, if it exists."""
        self._delete(self._path(name))

    def delete_drafts(self) -> None:
        """Delete the drafts that killed commands have left."""
        if self._system.type_name not in _ATOMIC_WRITES:
            with _as_os_error():
                found = self._system.get_file_info(fs.FileSelector(self._root, True))
            for each in found:
                if _DRAFT.fullmatch(each.base_name):
                    self._delete(each.path)

    def refusal(self, error: Exception) -> UsageError:
        """The error for a store that cannot be used at all, with what to check."""
        reason = without_credentials(str(error)).rstrip(". ")
        return UsageError(
            f"{self} cannot be used: {reason}. Check the scheme (such as s3:// or gs://), "
            "that the bucket exists and can be reached, and the credentials."
        )

    @contextmanager
    def as_usage_error(self) -> Iterator[None]:
        """Turn failures into UsageError. For first requests, where a typo is the likely cause."""
        try:
            yield
        except OSError as error:
            raise self.refusal(error) from None

    def _path(self, name: str) -> str:
        return f"{self._root}/{name}".rstrip("/")

    def _delete(self, path: str) -> None:
        with suppress(FileNotFoundError), _as_os_error():
            self._system.delete_file(path)

    def _put(self, name: str, content: bytes | mmap) -> None:
        if self._system.type_name in _ATOMIC_WRITES:
            self._upload(self._path(name), content)
            return
        folder = self._root if name else posixpath.dirname(self._root)
        draft = f"{folder}/.{secrets.token_hex(8)}.draft"
        try:
            self._upload(draft, content)
            with _as_os_error():
                try:
                    self._system.move(draft, self._path(name))
                except (NotImplementedError, OSError):  # Azure, without a hierarchical namespace
                    self._system.copy_file(draft, self._path(name))
        finally:
            with suppress(OSError):
                self._delete(draft)

    def _upload(self, path: str, content: bytes | mmap) -> None:
        """One part at a time. Given all, Arrow fills the threads that the heartbeat needs too."""

        def upload() -> None:
            with _as_os_error(), self._system.open_output_stream(path, None) as stream:
                for start in range(0, len(content), PART_BYTES):
                    if start:
                        stream.flush()
                    stream.write(memoryview(content)[start : start + PART_BYTES])

        if len(content) <= PART_BYTES:
            upload()
        else:  # out of Ctrl-C's reach, which would close the stream and so publish a part
            with ThreadPoolExecutor(1, "upload") as thread:
                thread.submit(upload).result()


@contextmanager
def _as_os_error() -> Iterator[None]:
    """Azure's errors quote the request's URL, with its signature."""
    try:
        yield
    except (OSError, ArrowException) as error:
        kind = FileNotFoundError if isinstance(error, FileNotFoundError) else OSError
        raise kind(without_credentials(str(error))) from None
