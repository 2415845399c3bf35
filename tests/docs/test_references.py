"""What the docs name exists, and what exists is in the docs."""

import re
from pathlib import Path

import pytest
from typer.main import get_command

from torchtrend.cli.main import app
from torchtrend.settings import Settings

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])


def anchors(page):
    titles = re.findall(r"^#+ (.+)$", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", title).lower().replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_paths_lead_somewhere(page):
    text = page.read_text()
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / file if file else page
        assert target.exists() and (not anchor or anchor in anchors(target)), (file, anchor)
    paths = re.findall(r"`((?:core|server|worker|tests|scripts)/[\w/.]*)`", text)
    assert [path for path in paths if not (ROOT / path).exists()] == []


def test_every_setting_command_and_flag_of_compare_is_described():
    settings, usage = ((ROOT / "docs" / name).read_text() for name in ("settings.md", "usage.md"))
    assert [name for name in Settings.model_fields if f"`{name.upper()}`" not in settings] == []
    commands = get_command(app).commands
    assert [name for name in commands if f"`{name}" not in usage] == []
    flags = [one.opts + one.secondary_opts for one in commands["compare"].params[1:]]
    assert [names for names in flags if not any(name in usage for name in names)] == []
