"""The API answers with the documented JSON, and gives the command line typed facts."""

import json

import pytest
from pydantic import TypeAdapter

from torchtrend import formatting
from torchtrend.model.report import Report
from torchtrend.runs import reports


def test_the_facts_of_a_queued_run_are_neither_cached_nor_documented(lab):
    lab.post("/runs", builds=["2.8.0", "2.9.0"], workloads="step")
    response = lab.client.get("/runs/1/facts")
    assert response.json()["decision"]["gaps"][0]["kind"] == "queued"
    assert response.headers["Cache-Control"] == "no-store"
    assert lab.client.get("/runs/2/facts").status_code == 404
    assert not any(path.endswith("/facts") for path in lab.client.app.openapi()["paths"])


@pytest.mark.slow
def test_every_route_gives_a_comparison_as_the_same_document(lab):
    lab.cost(step={"2.9.0": 2, "2.10.0": 2})
    lab.run("2.8.0", "2.9.0", "2.10.0", workloads="step")
    for query in ("", "?baseline=2.8.0&candidate=2.10.0"):
        facts = TypeAdapter(Report).validate_json(lab.client.get(f"/runs/1/facts{query}").content)
        document = lab.client.get(f"/runs/1{query}").json()
        assert facts.comparisons[0].harms == ["slower"]
        assert json.loads(reports.as_json(formatting.report_document(facts))) == document

    # Its check repeats the run, so the run's figures stand.
    run = lab.client.get("/runs/1?baseline=2.8.0&candidate=2.9.0").json()
    (comparison,) = run["comparisons"]
    assert (comparison["verdict"], round(comparison["ratio"])) == ("slower", 2)
    assert comparison["cause"].startswith("aten::sort") and "changes" not in comparison
    assert lab.client.get("/runs/1/comparisons.json?show=slower").json() == [comparison]
    for response in (lab.client.get("/regressions/1"), lab.client.patch("/regressions/1", json={})):
        regression = response.json()
        assert regression["comparison"].keys() == comparison.keys()
        for name in ("verdict", "ratio", "low", "high", "baseline_seconds", "metrics"):
            assert regression["comparison"][name] == comparison[name]
    pair = lab.client.get("/comparisons?baseline=2.8.0&candidate=2.9.0").json()
    assert (pair["comparisons"], pair["decision"]) == ([comparison], run["decision"])
    assert pair["decision"]["sentence"] == "Not safe: From 2.8.0 to 2.9.0, step is 2.00x slower."
