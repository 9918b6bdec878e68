import sys
from collections import OrderedDict

import pytest

from playfleet.core.errors import UsageError
from playfleet.settings.plugins import load_class

SINK = """
from __future__ import annotations
from dataclasses import dataclass

@dataclass
class Sink:
    size: int = 3
"""


def test_a_class_in_a_module():
    assert load_class("collections:OrderedDict") is OrderedDict


def test_a_class_in_a_file_whose_path_has_a_colon_and_a_space(tmp_path):
    folder = tmp_path / ("my code" if sys.platform == "win32" else "C: my code")
    folder.mkdir()
    (folder / "json.py").write_text(SINK)
    sink = load_class(f"{folder / 'json.py'}:Sink")
    assert sink().size == 3
    assert load_class(f"{folder / 'json.py'}:Sink") is sink
    assert hasattr(sys.modules["json"], "loads")


@pytest.mark.parametrize(
    ("reference", "cause"),
    [
        ("sink.py", "Write module:Class"),
        (r"C:\code\sink.py", "Write module:Class"),
        ("absent.py:Sink", "there is no file"),
        ("~nobody-here/sink.py:Sink", "there is no file"),
        ("absent_module:Sink", "No module named 'absent_module'"),
        ("sink.py:Sunk", "has no class Sunk. Its classes: Sink"),
        ("broken.py:Sink", "ZeroDivisionError"),
    ],
)
def test_errors_name_the_cause(tmp_path, monkeypatch, reference, cause):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "sink.py").write_text(SINK)
    (tmp_path / "broken.py").write_text("1 / 0")
    for _ in range(2):  # A failed import leaves no half-made module behind.
        with pytest.raises(UsageError, match=cause):
            load_class(reference)
