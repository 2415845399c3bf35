"""What the docs name exists, and the reference lists what exists."""

import json
import re
from pathlib import Path

import pytest
import yaml
from typer.main import get_command

from torchtrend import limits
from torchtrend.cli.main import app
from torchtrend.projects.project import Table
from torchtrend.server.api.app import create_app
from torchtrend.settings import Settings

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
COMMANDS = get_command(app).commands
FLAG = r"(?<![\w-])--[a-z][a-z-]*"


def anchors(page):
    titles = re.findall(r"^#+ (.+)$", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", title).lower().replace(" ", "-") for title in titles}


def section(title, page="reference.md"):
    return (ROOT / "docs" / page).read_text().split(f"\n## {title}\n")[1].split("\n## ")[0]


def row_names(text):
    """Return the names in backticks in the first column of the text's tables."""
    return re.findall(r"`([^`]+)`", " ".join(re.findall(r"^\| (.+?) \|", text, re.MULTILINE)))


def flags(command):
    """Return the long flags of a command and its subcommands. `--x/--no-x` counts as `--no-x`."""
    names = {name for param in command.params for name in param.secondary_opts or param.opts}
    for subcommand in getattr(command, "commands", {}).values():
        names |= flags(subcommand)
    return {name for name in names if name.startswith("--")}


@pytest.fixture(scope="module")
def openapi():
    return create_app(None).openapi()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_paths_lead_somewhere(page):
    text = page.read_text()
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / file if file else page
        assert target.exists() and (not anchor or anchor in anchors(target)), (file, anchor)
    paths = re.findall(r"`((?:core|server|worker|workloads|tests|scripts)/[\w/.]*)`", text)
    assert [path for path in paths if not (ROOT / path).exists()] == []


def test_the_readme_links_to_every_page():
    links = re.findall(r"\]\(docs/([\w-]+\.md)", (ROOT / "README.md").read_text())
    assert set(links) == {page.name for page in ROOT.glob("docs/*.md")}


def test_the_reference_lists_each_command_with_its_flags():
    commands, shared, sharing = section("Commands").strip().split("\n\n")[1::2]
    shared_flags = set(re.findall(FLAG, " ".join(row_names(shared))))
    listed = {}
    for name, own_flags in re.findall(r"^\| `(\w+).*\|(.*)\|$", commands, re.MULTILINE):
        listed[name] = set(re.findall(FLAG, own_flags))
    listed["compare"] |= shared_flags
    for name, words in re.findall(r"^- `(\w+)` takes (.+)", sharing, re.MULTILINE):
        named = set(re.findall(FLAG, words))
        listed[name] |= shared_flags - named if words.startswith("all but") else named
    assert listed == {name: flags(command) for name, command in COMMANDS.items()}


def test_the_reference_lists_each_setting_once():
    assert sorted(row_names(section("Settings"))) == sorted(map(str.upper, Settings.model_fields))


def test_the_reference_lists_each_key_of_a_project_once():
    keys = [name.removesuffix(".NAME") for name in row_names(section("`[tool.torchtrend]`"))]
    fields = Table.model_fields.items()
    assert sorted(keys) == sorted(field.alias or name for name, field in fields)


def test_the_reference_lists_each_route_once(openapi):
    routes = [
        f"{method.upper()} {path.removeprefix('/api/v1')}"
        for path, methods in openapi["paths"].items()
        for method in methods
        if path.startswith("/api/v1")
    ]
    assert sorted(row_names(section("Routes"))) == sorted(routes)


@pytest.mark.parametrize("title", ["The report", "Metrics"])
def test_the_fields_and_metrics_of_the_reference_are_in_the_api(openapi, title):
    schemas, names = json.dumps(openapi["components"]), row_names(section(title))
    assert names and [name for name in names if f'"{name}"' not in schemas] == []


def test_the_reference_states_each_limit():
    values = [value for name, value in vars(limits).items() if name.startswith("MAX_")]
    stated = re.findall(r"\d+(?:,\d+)*", section("Limits"))
    assert values and [value for value in values if f"{value:,}" not in stated] == []


def test_the_guide_lists_each_input_of_the_action_once():
    inputs = yaml.safe_load((ROOT / "action.yml").read_text())["inputs"]
    assert sorted(row_names(section("GitHub Actions", "ci.md"))) == sorted(inputs)
