import json
from textwrap import dedent

import pytest

from playfleet.core.errors import UsageError
from playfleet.settings.loading import load
from playfleet_cluster.cli import main


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes a config into the working directory, so that messages begin with `c.yaml:`."""
    monkeypatch.chdir(tmp_path)

    def write(content):
        if isinstance(content, str):
            content = dedent(content).lstrip("\n").encode()
        (tmp_path / "c.yaml").write_bytes(content)
        return (tmp_path / "c.yaml").relative_to(tmp_path)

    return write


@pytest.fixture
def loaded(write):
    return lambda content: load(write(content))


@pytest.fixture
def refused(loaded):
    """The message with which a config is refused."""

    def refused(content):
        with pytest.raises(UsageError) as caught:
            loaded(content)
        return str(caught.value)

    return refused


@pytest.fixture
def check(capsys):
    """What `playfleet check --json` resolves a command line to."""

    def check(*arguments):
        code = main(["check", "--json", *map(str, arguments)])
        output = capsys.readouterr()
        assert code == 0, output.err
        return json.loads(output.out)

    return check
