"""A file system of a few megabytes, which a test can fill."""

import subprocess
import sys
from contextlib import contextmanager, suppress

import pytest


@contextmanager
def small_disk(folder, size="4m"):
    folder.mkdir(exist_ok=True)
    mount = ["mount", "-t", "tmpfs", "-o", f"size={size}", "tmpfs", folder]
    if sys.platform != "linux" or subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("a small file system cannot be mounted here")
    try:
        yield
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


def fill(folder):
    """Take all the room that is left. Deleting the returned file gives it back."""
    filler = folder / "filler"
    with suppress(OSError), filler.open("ab", buffering=0) as file:
        while True:
            file.write(bytes(4096))
    return filler


def make_read_only(folder):
    """For root too, whom permissions do not stop."""
    subprocess.run(["mount", "-o", "remount,ro", folder], check=True)
