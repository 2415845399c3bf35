"""One run, in every form, from the command line and from the API."""

import csv
import io
import json
import shlex
import subprocess
from dataclasses import replace

import pytest
from fastapi.testclient import TestClient
from markdown_it import MarkdownIt
from uv import find_uv_bin

from tests.support.product import Product, write_workloads
from torchtrend.exports.markdown import render
from torchtrend.runs import reports
from torchtrend.server.api.app import create_app
from torchtrend.server.service import Service
from torchtrend.store.database import open_database

MARKUP = "<b>|`@me ```"
WORKLOADS = f"""
@workload(params={{"text": [{MARKUP!r}]}})
def worse(device, text):
    cost = 1e-3 if torch.__version__ == "2.8.0" else 3e-3
    return lambda: torch.op("aten::sort", cost)

@workload()
def steady(device):
    return lambda: torch.spend(1e-3)
"""
CASE = f"worse[text={MARKUP}]"


@pytest.fixture(scope="module")
def product(tmp_path_factory, scripted_index, scripted_envs):
    folder = tmp_path_factory.mktemp("export")
    team = write_workloads(folder / "team" / "w.py", WORKLOADS).parent
    shared = {"TORCHTREND_ENVS": str(scripted_envs), "TORCHTREND_WORKLOADS": str(team)}
    product = Product(folder, scripted_index.variables(folder) | shared)
    files = "--markdown", "report.md", "--html", "report.html"
    done = product.run("compare", "@old=2.8.0", "2.9.0", "-w", team, *files)
    assert done.returncode == 0, done.stdout
    return product


@pytest.fixture(scope="module")
def service(product, scripted_index):
    settings = scripted_index.settings(product.folder, workloads=[product.folder / "team"])
    return Service(settings, open_database(settings))


@pytest.fixture
def get(service):
    client = TestClient(create_app(service), base_url="http://127.0.0.1/api/v1/runs/1/")
    return lambda path, **query: client.get(path, params=query)


def test_the_markdown_has_the_verdict_cause_testbed_and_reproducer_with_names_as_text(product, get):
    text = (product.folder / "report.md").read_text()
    assert text == get("report.md").text == product.run("export", "--format", "markdown").stdout
    for part in ["**3.00x slower**", "3.00 (3.00 to 3.00)", "aten::sort on [8, 8]", "1 thread"]:
        assert part in text
    page = MarkdownIt("commonmark").enable("table").render(text)
    assert "<td><code>worse[text=&lt;b&gt;|`@me ```]</code></td>" in page
    assert "<b>" not in page and page.count("<pre>") == 1 and "def worse(" in page
    assert "steady" not in get("report.md", case=CASE).text


def test_a_long_report_still_fits_a_comment(service):
    report = reports.report(service.database, 1)
    many = [replace(report.comparisons[0], case=f"case{n}") for n in range(500)]
    text = render(replace(report, comparisons=many), lambda comparison: "pass\n" * 5000)
    assert len(text) < 65_536 and "470 more" in text and "### Environment" in text


def test_comparisons_and_samples_are_the_same_by_either_way_and_hold_no_formula(product, get):
    assert product.run("export", "-o", "all.csv").returncode == 0
    assert (product.folder / "all.csv").read_bytes() == get("comparisons.csv").content
    worst, steady = csv.DictReader(io.StringIO(get("comparisons.csv").text))
    assert (worst["case"], worst["baseline"], steady["verdict"]) == (CASE, "'@old", "same")
    assert get("comparisons.json").json()[0]["ops"][0]["op"] == "aten::sort"
    rounds = json.loads(product.run("export", "1", "--samples", "--format", "json").stdout)
    blocks = list(csv.DictReader(io.StringIO(get("samples.csv").text)))
    assert rounds == get("samples.json").json()
    assert [float(row["seconds"]) for row in blocks] == [s for r in rounds for s in r["seconds"]]


def test_the_reproducers_own_command_runs_it_in_a_clean_environment(product, scripted_index, get):
    product.run("export", "--reproducer", CASE, "-o", "reproducer.py")
    text = (product.folder / "reproducer.py").read_text()
    assert text == get("reproducer.py", case=CASE).text
    variables = {"UV_DEFAULT_INDEX": scripted_index.url(), "UV_NO_CACHE": "1"}
    printed = []
    for line in (line for line in text.splitlines() if "uv run" in line):
        words = shlex.split(line.partition(" uv ")[2])
        command = [find_uv_bin(), *words]
        where = {"cwd": product.folder, "env": product.environment() | variables}
        printed.append(subprocess.check_output(command, text=True, **where).splitlines()[-1])
    assert printed == ["torch 2.8.0: 1 ms a call", "torch 2.9.0: 3 ms a call"]


def test_a_case_that_did_not_regress_has_a_reproducer_too_and_an_unknown_one_is_refused(
    product, get
):
    assert "def steady(" in get("reproducer.py", case="steady").text
    assert "Closest: steady" in get("reproducer.py", case="stedy").json()["detail"]
    assert (product.run("export", "9").returncode, get("samples.xls").status_code) == (2, 422)


def test_the_page_is_the_same_from_compare_and_from_export(product):
    text = (product.folder / "report.html").read_text()
    assert product.run("export", "--html", "again.html").returncode == 0
    assert text == (product.folder / "again.html").read_text()
    for part in ["3.00x slower", "aten::sort", "in each round", "def worse(", "&lt;b&gt;|`@me"]:
        assert part in text
    assert product.run("export", "--samples", "-o", "samples.html").returncode == 2
