"""A mistake gets its file, line and field, and hides no other."""

import json
from contextlib import suppress

import pytest

from gpujob.api.model import InvalidJob
from gpujob.files import FileError, jobs, read_jobs, to_yaml
from gpujob.files.limits import MAX_DEPTH, MAX_FILE_BYTES, MAX_JOB_BYTES
from tests.api.cases import CASES
from tests.api.support import edited, volcano_job
from tests.files.samples import CONFIG_MAP, DOCUMENT, JOB, VOLCANO_JOB

KINDS = "GpuJob, batch Job, JAXJob, JobSet, MPIJob, PyTorchJob, TFJob, TrainJob or Volcano Job"

CONTAINER = "spec.tasks[0].template.spec.containers[0]"
BOMB = "a0: &a0 []\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(30))
CHAIN = "a0: &a0 []\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(100))

# A file, and how its only mistake starts, after the file's name.
MISTAKES = {
    "a misspelt field": (
        JOB + "  replica: 2",
        "12: spec.replica: unknown field; did you mean repl",
    ),
    "a missing field": (JOB.replace("  gpus: 2\n", ""), "5: spec.gpus: required"),
    "a repeated key": (JOB + "  gpus: 1", "12: spec.gpus: repeated key, first given on line 7"),
    "a repeated key in JSON": (json.dumps(DOCUMENT)[:-1] + ',\n"kind": "GpuJob"}', "2: kind: rep"),
    "a line of JSON": (json.dumps(edited(DOCUMENT, {"spec.gpus": -1}), indent=1), "9: spec.gpus"),
    "yes for text": (JOB + "  - yes", "12: spec.command[1]: must be text, not true; put it in q"),
    "a line break in a key": (JOB + '  "a\\nb": 1', "12: spec.a\\nb: unknown field"),
    "an item of a List": (
        to_yaml({"kind": "List", "items": [edited(DOCUMENT, {"spec.gpus": -1})]}),
        "9: items[0].spec.gpus: must be at least 0",
    ),
    "a merged field": (JOB + "  <<:\n    replicas: -1", "13: spec.replicas: must be at least 0"),
    "a plugin": (VOLCANO_JOB.replace("svc", "svx"), "7: spec.plugins.svx: unknown plugin"),
    "one name twice": (f"{JOB}---\n{VOLCANO_JOB}", "16: metadata.name: another job has this name"),
    "no kind": (JOB.replace("kind: GpuJob\n", ""), "1: kind: required"),
    "a misspelt kind": (JOB.replace("GpuJob", "GPUJob"), '2: kind: "GPUJob" is unknown; did you'),
    "a misspelt group": (JOB.replace("gpucloud", "gpuclod"), "1: apiVersion: "),
    "another version": (VOLCANO_JOB.replace("v1alpha1", "v1"), "1: apiVersion: "),
    "Volcano's group misspelt": (VOLCANO_JOB.replace(".sh", ".io"), "1: apiVersion: "),
    "a misspelt apiVersion key": (JOB.replace("apiV", "apiv"), "1: apiversion: unknown field; did"),
    "plain text": ("hello", "1: expected a mapping"),
    "bad syntax": (JOB + " replicas: 1", "12: not valid YAML"),
    "cut short": (json.dumps(DOCUMENT, indent=1)[:40], "3: not valid JSON"),
    "a template": (JOB + "  replicas: {{ n }}", "12: a key must be text; is this a template"),
    "a bare *": (JOB + "  - *.py", "12: "),
    "an unknown anchor": (JOB + "  env: *env", "12: *env needs a whole &env before it"),
    "an anchor in itself": ("a: &a [*a]", "1: *a needs a whole &a before it"),
    "a merge of text": (JOB + "  <<: a", "12: << merges a mapping"),
    "infinity": (JOB + "  replicas: .inf", "12: .inf is not a number"),
    "a wrong tag": (JOB + "  replicas: !!int two", "12: the value does not fit its tag"),
    "a control character": (JOB + "  queue: \x1b", "12: the control character U+001B"),
    "Latin-1 after a mark": (b"\xef\xbb\xbf\n\n\xe9", "3: not valid UTF-8"),
    "UTF-16 cut short": ("a:\nb:\nc".encode("utf-16")[:-1], "3: not valid UTF-16"),
    "Latin-1": (JOB.encode("latin-1", "replace"), "10: not valid UTF-8"),
    "nothing": ("# to come\n", f" no {KINDS} found"),
    "too large": (b"#" * (MAX_FILE_BYTES + 1), " larger than the limit of 8 MiB"),
    "too deep": ("a: " + "[" * 1_000_000, "1: nested deeper than the limit of 64"),
    "too deep in JSON": ('{"a":' * 100_000 + "1" + "}" * 100_000, "1: nested deeper"),
    "too deep in blocks": ("- " * 100_000, "1: nested deeper"),
    "too deep through aliases": (CHAIN, f"{MAX_DEPTH + 1}: nested deeper"),
    "too many aliases": (BOMB, "7: aliases expand past the limit of 4 MiB"),
    "a long text repeated": (f"a: &a {'x' * 10_000}\nb: [{'*a,' * 500}]", "2: aliases expand"),
    "too many pods": (JOB + "  replicas: 1e9", "12: spec.replicas: must be at most 100000"),
    "too many digits": (JOB + "  replicas: " + "9" * 5000, "12: spec.replicas: must be a whole"),
}


@pytest.mark.usefixtures("either_parser")
@pytest.mark.parametrize(("content", "start"), MISTAKES.values(), ids=MISTAKES)
def test_a_mistake_says_where_it_is(refusal, content, start):
    (line,) = refusal(content)
    assert line.startswith(f"job.yaml:{start}")


def test_a_job_past_the_api_servers_size_is_refused(refusal):
    (line,) = refusal(json.dumps(edited(DOCUMENT, {"spec.image": "a" * MAX_JOB_BYTES})))
    assert line.endswith("limit of 3 MiB")


@pytest.mark.usefixtures("either_parser")
@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (JOB.replace("  gpus", "\tgpus"), "not tabs"),
        (JOB.replace("kind: ", "kind:\xa0"), "no-break space"),
        ("apiVersion:\xa0batch/v1\nkind:\xa0Job\n", "no-break space"),
        (f"```yaml\n{JOB}```\n", "Markdown fence"),
        (json.dumps(DOCUMENT)[:-1] + ",,\n}", "a comma too many"),
        ("{\n  // a job\n" + json.dumps(DOCUMENT)[1:], "no comments"),
        ("// a job\n" + json.dumps(DOCUMENT), "no comments"),
        (JOB.replace("gpus: 2", 'gpus: "2"'), "remove the quotes"),
    ],
    ids=lambda text: text[:20],
)
def test_a_likely_cause_is_named(refusal, content, cause):
    (line,) = refusal(content)
    assert cause in line


def test_a_file_of_too_many_values_is_refused(refusal, monkeypatch):
    monkeypatch.setattr("gpujob.files.tree.MAX_VALUES", 1000)
    assert refusal("- 1\n" * 2000) == ["job.yaml:1000: more values than the limit of 1,000"]


def test_a_file_with_only_other_kinds_names_them(refusal):
    skipped, nothing = refusal(CONFIG_MAP)
    assert "skipped ConfigMap settings" in skipped
    assert nothing == f"job.yaml: no {KINDS} found"


@pytest.mark.parametrize("header", [VOLCANO_JOB, JOB], ids=["Volcano", "GpuJob"])
def test_the_schema_the_plugins_and_the_pod_are_judged_together(refusal, header):
    text = "".join(header.splitlines(True)[:2] + VOLCANO_JOB.splitlines(True)[2:])
    text = text.replace("svc:", "svc: [--nonsense]").replace("image:", "imgae:")
    lines = refusal(text + "  maxRetry: -1\n  queue: a\n  queue: b\n")
    assert [line.split(": ")[:2] for line in lines] == [
        ["job.yaml:7", "spec.plugins.svc[0]"],
        ["job.yaml:14", f"{CONTAINER}.image"],
        ["job.yaml:15", f"{CONTAINER}.imgae"],
        ["job.yaml:16", "spec.maxRetry"],
        ["job.yaml:18", "spec.queue"],
    ]


def test_a_faulty_field_does_not_make_its_neighbours_look_wrong(refusal):
    mount = "          volumeMounts: [{name: data, mountPath: /data}]\n        volumes: [data]\n"
    (line,) = refusal(VOLCANO_JOB + mount)
    assert "volumes[0]: must be a mapping" in line


def test_every_file_and_document_is_reported(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "empty").mkdir()
    (tmp_path / "a.yaml").write_text("kind: A\n---\nkind: B\n---\n[")
    with pytest.raises(FileError) as error:
        read_jobs(["missing.yaml", "empty", "a.yaml"])
    places = [line.split(": ")[0] for line in str(error.value).splitlines()]
    assert places == ["missing.yaml", "empty", "a.yaml:1", "a.yaml:3", "a.yaml:5"]


def paths(value, path):
    steps = {dict: dict.items, list: enumerate}.get(type(value), lambda _: ())(value)
    for step, inner in steps:
        here = f"{path}[{step}]" if isinstance(step, int) else f"{path}.{step}"
        yield here
        yield from paths(inner, here)


@pytest.mark.parametrize("wrong", [1, "a", True, [1], [{}], {"a": [1]}], ids=json.dumps)
def test_a_value_of_any_shape_anywhere_is_at_worst_a_mistake(wrong):
    documents = [document for document, _ in CASES.values()]
    documents.append(edited(DOCUMENT, {"spec.resources.limits.cpu": 1, "spec.env[0].name": "A"}))
    places = {
        (path, "tasks" in document.get("spec", ())): document
        for document in documents
        for root in document.keys() & {"metadata", "spec"}
        for path in [root, *paths(document[root], root)]
    }
    volcano = {key: volcano_job()[key] for key in ("apiVersion", "kind")}
    for (path, _), document in places.items():
        for header in ({}, volcano):
            with suppress(InvalidJob):
                job, _, _ = jobs.load(edited(document, {path: wrong}) | header)
                assert job.kind == "GpuJob"
