"""Without a cluster, a job gets the API server's verdict, at the same field."""

from dataclasses import replace

import pytest

from gpujob.api.validation.document import parse_job
from gpujob.api.validation.rules import RULES
from gpujob.api.validation.schema import PYTHON_TYPE, job_schema
from tests.api.cases import CASES, NAME
from tests.api.support import TASK, mistakes_of, short_job, task_job

# For a repeated entry and for a label, the server names what holds the field.
_COARSER = {
    "spec.tasks[1].name": {"spec.tasks[1]"},
    "spec.tasks[1].dependsOn.name[1]": {"spec.tasks[1].dependsOn.name[1]", "spec.tasks"},
    "spec.volumes[1].mountPath": {"spec.volumes[1]"},
    "metadata.labels.team": {"metadata.labels"},
}


@pytest.mark.parametrize(("document", "field"), CASES.values(), ids=CASES)
def test_the_offline_check_and_the_api_server_give_one_verdict(server, document, field):
    assert {m.field for m in mistakes_of(document)} == ({field} if field else set())
    assert set(server.on_create(document)) == (_COARSER.get(field, {field}) if field else set())


@pytest.mark.parametrize("kind", RULES, ids=lambda kind: kind.__name__)
def test_every_rule_is_broken_by_a_case(kind, monkeypatch):
    marked = [replace(rule, message=f"rule {n}") for n, rule in enumerate(RULES[kind])]
    monkeypatch.setitem(RULES, kind, marked)
    broken = {m.message for document, at in CASES.values() if at for m in mistakes_of(document)}
    assert [rule.cel for rule in marked if rule.message not in broken] == []


def breaches(schema, path):
    """A value past each limit of each field of ours. None leaves a required field out."""
    makers = {
        "minimum": lambda least: least - 1,
        "maximum": lambda most: most + 1,
        "minLength": lambda _: "",
        "maxLength": lambda most: "a" * (most + 1),
        "minItems": lambda _: [],
        "maxItems": lambda most: [{} if "properties" in schema["items"] else "a"] * (most + 1),
        "maxProperties": lambda most: {f"p{n}": [] for n in range(most + 1)},
        "pattern": lambda _: "not so",
        "enum": lambda _: "other",
    }
    for keyword in makers.keys() & schema.keys():
        yield f"{path} {keyword}", path, makers[keyword](schema[keyword])
    if "items" in schema:
        yield from breaches(schema["items"], f"{path}[0]")
    if PYTHON_TYPE in schema:
        for name in schema.get("required", ()):
            yield f"{path}.{name} required", f"{path}.{name}", None
        for name, field in schema.get("properties", {}).items():
            yield from breaches(field, f"{path}.{name}")


_BREACHES = sorted(breaches(job_schema()["properties"]["spec"], "spec"), key=lambda b: b[0])


@pytest.mark.parametrize(("path", "value"), [pytest.param(p, v, id=n) for n, p, v in _BREACHES])
def test_the_offline_check_and_the_api_server_keep_every_limit_of_the_schema(server, path, value):
    document = task_job({path: value})
    assert path in {m.field for m in mistakes_of(document)}
    assert path in server.on_create(document)


def test_a_count_is_kept_within_32_bits():
    document = short_job({"spec.maxRetry": 2**31})
    assert [m.field for m in mistakes_of(document)] == ["spec.maxRetry"]


@pytest.mark.parametrize("prefix", ["a" * 50, "Demo-"])
def test_a_generated_name_is_judged_as_it_will_be(server, prefix):
    document = task_job({"metadata": {"generateName": prefix}})
    assert [m.field for m in mistakes_of(document)] == ["metadata.generateName"]
    assert NAME in server.on_create(document)


@pytest.mark.parametrize("name", ["a" * 78, "a" * 55])
def test_a_name_that_is_too_long_is_told_the_limit(server, name):
    document = task_job({NAME: name})
    assert "63" in mistakes_of(document)[0].message
    assert "63" in server.on_create(document)[NAME]


def test_all_mistakes_are_found_at_once():
    changes = {"spec.maxRetyr": 1, "spec.minSuccess": 9, f"{TASK}.minAvailable": -1}
    assert set(map(str, mistakes_of(task_job(changes)))) == {
        "spec.maxRetyr: unknown field; did you mean maxRetry?",
        "spec.minSuccess: must not exceed the job's total replicas",
        "spec.tasks[0].minAvailable: must be at least 0, not -1",
    }


def test_nulls_count_as_absent_and_status_is_dropped():
    document = short_job({"status.phase": "Bogus"})
    document["spec"] |= {"replicas": None, "plugins": {"svc": None}}
    job = parse_job(document)
    assert (job.spec.replicas, job.spec.plugins, job.status) == (None, {"svc": ()}, None)
