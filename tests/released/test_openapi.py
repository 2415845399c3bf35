"""A client written against any released OpenAPI document keeps working."""

import copy
import json

import pytest

from tests.released.fixtures import of_each_release
from torchtrend.server.api.app import create_app

LOWER, UPPER = (
    ("minimum", "exclusiveMinimum", "minLength", "minItems"),
    ("maximum", "exclusiveMaximum", "maxLength", "maxItems"),
)


def breaks(old, new):
    def forms(schema, document):
        """The alternatives, by type."""
        if "$ref" in schema:
            return forms(document["components"]["schemas"][schema["$ref"].split("/")[-1]], document)
        parts = [forms(one, document) for one in schema.get("anyOf", [])]
        return {k: v for part in parts for k, v in part.items()} or {schema.get("type"): schema}

    def compare(then, now, where, sent):
        """What is `sent` may only get wider, and what is answered only narrower."""
        then, now = forms(then, old), forms(now, new)
        if lost := (then.keys() - now.keys() if sent else now.keys() - then.keys()):
            yield f"{where}: the type {lost}"
        for kind in then.keys() & now.keys():
            a, b = then[kind], now[kind]
            if "items" in a:
                yield from compare(a["items"], b["items"], f"{where}[]", sent)
            for name, field in a.get("properties", {}).items():
                if name not in b["properties"]:
                    yield f"{where}.{name} is gone"
                else:
                    yield from compare(field, b["properties"][name], f"{where}.{name}", sent)
            required = [set(one.get("required", [])) for one in ((b, a) if sent else (a, b))]
            yield from (f"{where}.{name}: required" for name in required[0] - required[1])
            if "enum" in b and not set(a.get("enum", [None])) <= set(b["enum"]):
                yield f"{where} has lost a value"
            tighter = [n for n in LOWER if n in b and b[n] > a.get(n, -1e99)]
            tighter += [n for n in UPPER if n in b and b[n] < a.get(n, 1e99)]
            tighter += [n for n in ("default", "pattern") if a.get(n) != b.get(n)]
            yield from (f"{where}: {name}" for name in tighter if sent)

    def parameters(operation):
        given = operation.get("parameters", [])
        properties = {one["name"]: one["schema"] for one in given}
        return {
            "properties": properties,
            "required": [p["name"] for p in given if p.get("required")],
        }

    for path, methods in old["paths"].items():
        for method, then in methods.items():
            where = f"{method} {path}"
            if (now := new["paths"].get(path, {}).get(method)) is None:
                yield f"{where} is gone"
                continue
            yield from compare(parameters(then), parameters(now), where, True)
            bodies = [(then.get("requestBody", {}), now.get("requestBody", {}), True)]
            bodies += [
                (one, now["responses"].get(n, {}), False) for n, one in then["responses"].items()
            ]
            for a, b, sent in bodies:
                for media, content in a.get("content", {}).items():
                    if media not in b.get("content", {}):
                        yield f"{where} has no {media}"
                    else:
                        yield from compare(
                            content["schema"], b["content"][media]["schema"], where, sent
                        )


@pytest.fixture(scope="module")
def today():
    return json.loads(json.dumps(create_app(None).openapi()))


@of_each_release("openapi")
def test_nothing_that_was_released_is_broken(released, today):
    assert list(breaks(released, today)) == []


def test_breaks_are_seen(today):
    new = copy.deepcopy(today)
    schemas = new["components"]["schemas"]
    del new["paths"]["/api/v1/workers"], schemas["Comparison"]["properties"]["ratio"]
    schemas["RunRequest"]["required"].append("pool")
    schemas["RunRequest"]["properties"]["threads"]["maximum"] = 4
    schemas["Job"]["properties"]["id"]["type"] = "string"
    found = "\n".join(breaks(today, new))
    for words in (
        "workers is gone",
        "ratio is gone",
        "pool: required",
        "threads: maximum",
        "id: the type",
    ):
        assert words in found
