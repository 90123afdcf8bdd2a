"""However a job was saved, it reads like a clean file."""

import io
import json
from pathlib import Path

import pytest

from gpujob.files import read_jobs, to_yaml
from tests.files.samples import CONFIG_MAP, DOCUMENT, JOB, VOLCANO_JOB, named

pytestmark = pytest.mark.usefixtures("either_parser")

EXPORT = DOCUMENT | {
    "metadata": {
        "name": "train",
        "annotations": {"kubectl.kubernetes.io/last-applied-configuration": "{}\n"},
        "creationTimestamp": "2026-01-02T03:04:05Z",
        "finalizers": ["foregroundDeletion"],
        "generation": 3,
        "managedFields": [{"manager": "kubectl", "fieldsV1": {"f:spec": {".": {}}}}],
        "ownerReferences": [{"apiVersion": "v1", "kind": "Pod", "name": "gone", "uid": "2"}],
        "resourceVersion": "7",
        "uid": "1",
    },
    "status": {"phase": "Running", "addedLater": 1},
}
FORMS = {
    "clean": JOB,
    "a byte-order mark": JOB.encode("utf-8-sig"),
    "PowerShell": ("\ufeff" + JOB.replace("\n", "\r\n")).encode("utf-16-le"),
    "big-endian UTF-16": ("\ufeff" + JOB).encode("utf-16-be"),
    "UTF-16 with no mark": JOB.encode("utf-16-le"),
    "big-endian UTF-16 with no mark": JOB.encode("utf-16-be"),
    "UTF-32": JOB.encode("utf-32"),
    "big-endian UTF-32": ("\ufeff" + JOB).encode("utf-32-be"),
    "CRLF": JOB.replace("\n", "\r\n"),
    "CR": JOB.replace("\n", "\r"),
    "empty documents": f"---\n---\n# nothing\n---\n{JOB}...\n---\nnull\n---\n",
    "joined with cat": f"\ufeff# first\n---\n\ufeff{JOB}",
    "a directive": f"%YAML 1.1\n---\n{JOB}",
    "JSON": json.dumps(DOCUMENT),
    "JSON with tabs": json.dumps(DOCUMENT, indent="\t", ensure_ascii=False),
    "JSON from PowerShell": json.dumps(DOCUMENT, indent=4).encode("utf-16"),
    "JSON after YAML's marker": "---\n" + json.dumps(DOCUMENT, ensure_ascii=False),
    "2.0 for 2": JOB.replace("gpus: 2", "gpus: 2.0"),
    "2.0 in JSON": json.dumps(DOCUMENT).replace(": 2", ": 2.0"),
    "a field with no value": JOB + "  replicas:\n",
    "a merge": JOB.replace("  gpus: 2", "  <<: {gpus: 2}"),
    "a List": to_yaml({"apiVersion": "v1", "kind": "List", "items": [DOCUMENT]}),
    "a GpuJobList": json.dumps({"kind": "GpuJobList", "items": [EXPORT]}),
    "an export": to_yaml(EXPORT),
}


@pytest.mark.parametrize("content", FORMS.values(), ids=FORMS)
def test_every_form_gives_the_same_job(read, content):
    (loaded,) = read(content)
    assert (json.dumps(loaded.document, sort_keys=True), loaded.warnings) == (
        json.dumps(DOCUMENT, sort_keys=True),
        [],
    )
    assert (loaded.job.name, loaded.job.uid, loaded.job.status) == ("train", "", None)


def test_an_owner_that_was_written_by_hand_is_kept(read):
    metadata = {"name": "a", "ownerReferences": EXPORT["metadata"]["ownerReferences"]}
    assert read(json.dumps(DOCUMENT | {"metadata": metadata}))[0].document["metadata"] == metadata


def test_json_objects_may_follow_each_other(read):
    text = "".join(json.dumps(DOCUMENT | {"metadata": {"name": name}}) for name in "ab")
    assert [loaded.job.name for loaded in read(text)] == ["a", "b"]


def test_each_use_of_an_anchor_is_a_copy(read):
    text = VOLCANO_JOB.replace("template:", "template: &pod") + "  - {name: b, template: *pod}\n"
    first, second = (task["template"] for task in read(text)[0].document["spec"]["tasks"])
    assert first == second
    assert first["spec"] is not second["spec"]


def test_files_folders_and_standard_input_are_read_in_order(tmp_path, monkeypatch):
    files = {"b.yml": named("b"), "a.YAML": named("a"), "c.json": json.dumps(DOCUMENT)}
    files |= dict.fromkeys(["README.md", "._a.yaml", "old/d.yaml"], "not a job")
    (tmp_path / "old").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text, encoding="utf-8")
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(named("in").encode("utf-16"))))
    assert [job.job.name for job in read_jobs(["-", Path(tmp_path)])] == ["in", "a", "b", "train"]


@pytest.mark.parametrize(
    ("version", "kind"),
    [
        ("v1", "ConfigMap"),
        ("batch/v1", "CronJob"),
        ("batch.volcano.sh/v1alpha1", "CronJob"),
        ("scheduling.volcano.sh/v1beta1", "Queue"),
        ("flow.volcano.sh/v1alpha1", "JobFlow"),
        ("kubeflow.org/v1", "Notebook"),
        ("kubeflow.org/v1", "XGBoostJob"),
    ],
)
def test_another_kind_is_skipped_by_name(read, version, kind):
    other = CONFIG_MAP.replace("v1", version).replace("ConfigMap", kind)
    (loaded,) = read(f"{other}---\n{JOB}")
    assert loaded.warnings == [
        f"job.yaml:1: skipped {kind} settings ({version}): not a kind of job that gpujob runs"
    ]


def test_a_volcano_job_is_converted_and_its_warnings_have_lines(read):
    (loaded,) = read(VOLCANO_JOB + "  runningEstimate: 1h\n")
    assert (loaded.document["kind"], loaded.job.spec.plugins) == ("GpuJob", {"svc": ()})
    assert loaded.warnings[0].startswith("job.yaml:16: spec.runningEstimate: ")


def test_names_may_repeat_across_namespaces_and_when_generated(read):
    generated = JOB.replace("name: train", "generateName: train-")
    jobs = [named("a\n  namespace: one"), named("a\n  namespace: two"), generated, generated]
    assert [loaded.job.name for loaded in read("---\n".join(jobs))] == ["a", "a", "", ""]
