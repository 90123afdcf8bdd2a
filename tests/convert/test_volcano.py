"""A converted job means what it meant to Volcano."""

import copy
import json

import pytest

from gpujob.api.job import Job
from gpujob.api.model import InvalidJob
from gpujob.api.validation.document import parse_job
from gpujob.convert.volcano import convert
from gpujob.files import FileError, read_jobs, to_yaml
from gpujob.manifests import JobManifests
from tests.api.cases import CLAIM, SHARED
from tests.api.support import CONTAINER, POD, TASK, mistakes_of, on, task, volcano_job
from tests.support.corpus import corpus_files

IGNORE_BOTH = on(["PodFailed", "PodEvicted"], "Ignore")


def spec_of(changes):
    document = convert(volcano_job(changes)).document
    parse_job(document)
    return document["spec"]


def warned(changes):
    return [warning.field for warning in convert(volcano_job(changes)).warnings]


def test_defaults_are_written_out():
    original = volcano_job({f"{TASK}.name": None, f"{TASK}.replicas": None})
    before = copy.deepcopy(original)
    conversion = convert(original)
    pod = {"containers": [{"name": "main", "image": "trainer"}], "restartPolicy": "Always"}
    assert conversion.document == {
        "apiVersion": "gpucloud.dev/v1",
        "kind": "GpuJob",
        "metadata": {"name": "demo"},
        "spec": {
            "schedulerName": "volcano",
            "queue": "default",
            "maxRetry": 2,
            "policies": [IGNORE_BOTH],
            "tasks": [{"name": "default0", "replicas": 0, "template": {"spec": pod}}],
        },
    }
    assert conversion.warnings == []
    assert original == before


def test_gos_zero_values_mean_unset():
    zeros = dict.fromkeys(["spec.maxRetry", "spec.minAvailable", f"{TASK}.maxRetry"], 0)
    empty = dict.fromkeys(["spec.schedulerName", "spec.queue", f"{POD}.restartPolicy"], "")
    assert spec_of(zeros | empty) == spec_of({})


def test_a_tasks_minimum_of_zero_survives():
    assert spec_of({f"{TASK}.minAvailable": 0})["tasks"][0]["minAvailable"] == 0


@pytest.mark.parametrize(("given", "runs"), [(None, 3), (0, 3), (1, 1), (2, 2), (5, 5)])
def test_the_number_of_runs_is_kept(given, runs):
    assert spec_of({"spec.maxRetry": given})["maxRetry"] + 1 == runs


@pytest.mark.parametrize(
    ("policies", "added"),
    [
        ([on(42)], [IGNORE_BOTH]),
        ([on("PodFailed", timeout="1m")], [on("PodEvicted", "Ignore")]),
        ([on(["PodEvicted"]), on(42)], [on("PodFailed", "Ignore")]),
        ([on("PodFailed"), on("PodEvicted")], []),
        ([on("*")], []),
    ],
)
def test_what_no_policy_matches_is_ignored_last(policies, added):
    assert spec_of({"spec.policies": policies})["policies"] == policies + added


def test_a_tasks_policies_still_fall_through_to_the_jobs():
    spec = spec_of({f"{TASK}.policies": [on(42)], "spec.policies": [on("PodFailed")]})
    assert spec["tasks"][0]["policies"] == [on(42)]


@pytest.mark.parametrize("owner", ["spec", TASK])
def test_a_wildcard_no_longer_restarts_a_success(owner):
    assert warned({f"{owner}.policies": [on("*")]}) == [f"{owner}.policies[0].event"]


@pytest.mark.parametrize(("timeout", "pending"), [({}, []), ({"timeout": "1m"}, ["PodPending"])])
def test_a_wildcard_still_completes_the_job_with_a_task(timeout, pending):
    changes = {"spec.policies": [on("*", "CompleteJob", **timeout)]}
    events = ["PodFailed", "PodEvicted", "TaskCompleted", "TaskFailed", "Unknown", *pending]
    assert spec_of(changes)["policies"] == [on(events, "CompleteJob", **timeout)]
    assert warned(changes) == []


@pytest.mark.parametrize(
    ("changes", "limit", "warnings"),
    [
        ({}, None, []),
        ({"spec.policies": [on("PodEvicted")]}, 4, []),
        ({"spec.policies": [on("PodEvicted", "AbortJob")]}, None, []),
        ({f"{TASK}.policies": [on("PodEvicted", "RestartTask")]}, 4, []),
        ({"spec.policies": [on("PodEvicted", timeout="1m")]}, None, ["spec.maxRetry"]),
        ({"spec.policies": [on("PodEvicted", "RestartPartition")]}, None, ["spec.maxRetry"]),
        (
            {"spec.tasks": [task("a", policies=[on("PodEvicted")]), task("b")]},
            None,
            ["spec.maxRetry"],
        ),
    ],
)
def test_restarts_after_evictions_keep_their_limit(changes, limit, warnings):
    changes = changes | {"spec.maxRetry": 5}
    assert (spec_of(changes).get("maxDisruptions"), warned(changes)) == (limit, warnings)


def test_an_internal_action_on_an_exit_code_does_nothing():
    changes = {"spec.policies": [on(3, "SyncJob"), on("PodFailed")]}
    assert spec_of(changes)["policies"][:2] == [on(3, "Ignore"), on("PodFailed")]
    assert warned(changes) == ["spec.policies[0].action"]


@pytest.mark.parametrize(
    ("word", "meaning", "warns"),
    [("any", "any", False), ("all", "all", False), ("", "all", False), ("Any", "all", True)],
)
def test_any_other_iteration_means_all(word, meaning, warns):
    changes = {"spec.tasks": [task("a"), task("b", dependsOn={"name": ["a"], "iteration": word})]}
    assert spec_of(changes)["tasks"][1]["dependsOn"].get("iteration", "all") == meaning
    assert bool(warned(changes)) is warns


def test_the_running_estimate_is_dropped_with_a_warning():
    assert spec_of({"spec.runningEstimate": "1h"}) == spec_of({})
    assert warned({"spec.runningEstimate": "1h"}) == ["spec.runningEstimate"]


def test_pods_inherit_what_volcanos_scheduler_reads():
    passed_on = {"volcano.sh/preemptable": "true", "volcano.sh/jdb-min-available": "1"}
    given = passed_on | {"volcano.sh/jdb-max-unavailable": "1", "team": "vision"}
    spec = spec_of({"metadata.labels": given, "metadata.annotations": given})
    assert spec["tasks"][0]["template"]["metadata"] == {
        "labels": {"volcano.sh/preemptable": "true"},
        "annotations": passed_on,
    }


def test_a_pod_still_learns_its_index_from_its_own_fields():
    def variable(path):
        return {"name": "INDEX", "valueFrom": {"fieldRef": {"fieldPath": path}}}

    changes = {f"{CONTAINER}.env": [variable("metadata.annotations['volcano.sh/task-index']")]}
    (container,) = spec_of(changes)["tasks"][0]["template"]["spec"]["containers"]
    assert container["env"] == [variable("metadata.labels['gpucloud.dev/index']")]
    assert warned(changes) == []


@pytest.mark.parametrize(("job", "warns"), [("demo", False), ("another", True)])
def test_a_selector_on_volcanos_labels_selects_on_ours(job, warns):
    def pod(name, task):
        tasks = {"key": task, "operator": "In", "values": ["worker"]}
        selector = {"matchLabels": {name: job}, "matchExpressions": [tasks]}
        term = {"topologyKey": "a", "labelSelector": selector}
        rules = {"requiredDuringSchedulingIgnoredDuringExecution": [term]}
        spread = term | {"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
        return {"affinity": {"podAntiAffinity": rules}, "topologySpreadConstraints": [spread]}

    written = pod("volcano.sh/job-name", "volcano.sh/task-spec")
    changes = {f"{POD}.{field}": json.loads(json.dumps(value)) for field, value in written.items()}
    converted = spec_of(changes)["tasks"][0]["template"]["spec"]
    assert pod("gpucloud.dev/job", "gpucloud.dev/task").items() <= converted.items()
    assert len(warned(changes)) == 2 * warns


def test_a_templates_own_group_is_warned_of():
    annotations = f"{TASK}.template.metadata.annotations"
    changes = {annotations: {"scheduling.k8s.io/group-name": "mine"}}
    assert warned(changes) == [f"{annotations}.scheduling.k8s.io/group-name"]


def test_a_task_may_restart_its_containers_without_limit():
    assert spec_of({f"{TASK}.maxRetry": -1})["tasks"][0]["maxRetry"] == 2**31 - 1
    with pytest.raises(InvalidJob, match="maxRetry"):
        spec_of({f"{TASK}.maxRetry": -2})


def test_the_ssh_flag_that_volcano_gave_up_is_dropped_with_a_warning():
    changes = {"spec.plugins.ssh": ["--ssh-port=2222", "--no-root"]}
    assert spec_of(changes)["plugins"]["ssh"] == ["--ssh-port=2222"]
    assert warned(changes) == ["spec.plugins.ssh[1]"]


def test_keys_outside_roots_home_can_be_read_by_the_images_user():
    arguments = ["--ssh-key-file-path=/home/trainer/.ssh"]
    job = parse_job(convert(volcano_job({"spec.plugins.ssh": arguments})).document)
    pod = JobManifests(job).draft("worker", 0)
    copier, main = pod.all_containers
    copy = {"name": "gpujob-ssh-copy", "mountPath": "/home/trainer/.ssh", "subPath": ".ssh"}
    assert (copier["image"], copy in main["volumeMounts"]) == (main["image"], True)
    (volume,) = (v for v in pod.spec["volumes"] if v["name"] == "gpujob-ssh-secret")
    assert volume["secret"]["defaultMode"] == 0o444


@pytest.mark.parametrize(
    ("metadata", "claim"), [({"metadata.uid": "1"}, "other"), ({}, "demo-pvc-0123456789ab")]
)
def test_a_claim_name_that_was_written_back_is_used(metadata, claim):
    volume = {"mountPath": "/data", "volumeClaimName": claim}
    changes = metadata | {"spec.volumes": [volume | {"volumeClaim": CLAIM}]}
    assert spec_of(changes)["volumes"] == [volume]
    assert warned(changes) == ["spec.volumes[0].volumeClaim"]


def test_a_stored_job_that_was_scaled_keeps_the_webhooks_minimums():
    stored = volcano_job({"spec.minAvailable": 2, f"{TASK}.minAvailable": 2, f"{TASK}.replicas": 5})
    stored["metadata"] |= {"uid": "1", "generation": 2, "creationTimestamp": "2026-01-01T00:00:00Z"}
    stored["spec"]["tasks"][0]["template"]["metadata"] = {"creationTimestamp": None}
    stored["status"] = {"state": {"phase": "Running"}}
    document = convert(stored).document
    assert (document["metadata"], "status" in document) == ({"name": "demo"}, False)
    job = Job(parse_job(document))
    assert (job.replicas, job.min_available) == (5, 2)


ONLY_VOLCANO = {
    "no tasks": ({"spec.tasks": None}, "spec.tasks"),
    "the root queue": ({"spec.queue": "root"}, "spec.queue"),
    "a field of ours": ({"spec.suspend": True}, "spec.suspend"),
    "an action of ours": ({"spec.policies": [on(1, "Ignore")]}, "spec.policies[0].action"),
    "an event of ours": ({"spec.policies": [on("Stalled")]}, "spec.policies[0].event"),
    "a default name twice": (
        {"spec.tasks": [task("default1"), task(None)]},
        "spec.tasks[1].name",
    ),
    "a minimum of no replicas": (
        {f"{TASK}.replicas": None, "spec.minAvailable": 1},
        "spec.minAvailable",
    ),
}
VERDICTS = SHARED | ONLY_VOLCANO


@pytest.mark.parametrize(("changes", "field"), VERDICTS.values(), ids=VERDICTS)
def test_a_job_is_refused_at_its_own_field_or_the_server_accepts_it(server, changes, field):
    document = volcano_job(changes)
    assert {m.field for m in mistakes_of(document, convert)} == ({field} if field else set())
    if not field:
        assert server.on_create(convert(document).document) == {}


def test_a_converted_job_survives_kubectl_apply_and_get(control_plane, namespace, tmp_path):
    changes = {"metadata.namespace": namespace, f"{CONTAINER}.args": ["y", "1e3", "a\nb\n"]}
    document = convert(volcano_job(changes)).document
    text = to_yaml(document)
    control_plane.kubectl("apply", "-f-", stdin=text)
    export = control_plane.kubectl("get", "gpujobs", "-n", namespace, "-oyaml").stdout
    control_plane.kubectl("delete", "-f-", stdin=text)
    (tmp_path / "export.yaml").write_text(export)
    assert [loaded.document for loaded in read_jobs([tmp_path])] == [document]


REFUSED = {
    "duplicatedPolicyEvent": "spec.policies: an event may appear in only one policy",
    "duplicatedTaskName": r"spec.tasks\[1\].name: .* appears twice",
    "elastic-job": "priorityClass: unknown field; did you mean priorityClassName",
}


@pytest.mark.parametrize("file", list(corpus_files("volcano/jobs")))
def test_a_published_job_converts_or_is_refused_for_its_fault(server, file):
    if reason := next((reason for name, reason in REFUSED.items() if name in file.name), None):
        with pytest.raises(FileError, match=reason):
            read_jobs([file])
    else:
        for loaded in read_jobs([file]):
            assert server.on_create(loaded.document) == {}
