import re

import pytest

from docs.generate import pages
from playfleet_cluster.cli.options import settings_for
from playfleet_cluster.cli.parser import parse
from tests.docs.pages import PAGES, ROOT, commands


def test_the_reference_pages_are_current():
    for path, text in pages().items():
        assert path.read_text(encoding="utf-8") == text, "Run `python docs/generate.py`."


@pytest.mark.parametrize("page", [page for page in PAGES if commands(page)], ids=lambda p: p.name)
def test_commands_are_understood_and_our_own_configs_load(page, monkeypatch):
    monkeypatch.chdir(ROOT)
    for arguments in commands(page):
        if not any(re.search(r"^[A-Z_]+\b|^\[", word) for word in arguments[1:2]):  # a synopsis
            config = getattr(options := parse(arguments), "config", None)
            if config and config.parts[0] in ("configs", "examples"):
                assert settings_for(options).settings.model_fields_set


def headings(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\(([^):#]*)#?([^):]*)\)", page.read_text(encoding="utf-8"))
    for path, heading in links:
        target = page.parent / (path or page.name)
        assert target.exists(), path
        assert not heading or heading in headings(target), f"{path}#{heading}"
