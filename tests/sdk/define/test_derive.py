"""One job made like another."""

import pytest
from msgspec.structs import replace

import gpujob
from gpujob.api.facts import sweeps
from gpujob.api.job import Job
from gpujob.sdk.define.functions import calls
from tests.support.commands import documents, script

KUEUE = "kueue.x-k8s.io/queue-name"


def train(lr=0.1):
    return lr


def stored(job, name="train"):
    return replace(job, metadata=replace(job.metadata, name=name, generate_name="", uid="1"))


def variables(job):
    return [variable["name"] for variable in job.spec.env]


def test_a_job_like_a_stored_one_changes_only_what_is_given():
    old = gpujob.job(["a"], image="i", gpus=2, env={"A": "1", "B": "2"}, cpu=1, suspend=True)
    new = gpujob.job(["b"], like=stored(old), env={"A": "3"}, memory="1Gi", queue=None)
    same = gpujob.job(["b"], image="i", gpus=2, env={"A": "3", "B": "2"}, cpu=1, memory="1Gi")
    assert new.spec == same.spec
    assert (new.name, new.uid, new.metadata.generate_name) == ("", "", "train-")


@pytest.mark.parametrize(
    ("first", "then"),
    [
        ({"gpus": 1, "plugins": ["pytorch"]}, {"gpus": 8}),
        ({"gpus": 8, "plugins": ["pytorch"]}, {"gpus": 1}),
        ({"gpus": 8}, {"plugins": ["pytorch"]}),
        ({"gpus": 8, "plugins": ["pytorch"]}, {"plugins": []}),
        ({"plugins": ["pytorch"]}, {"env": {"PET_NPROC_PER_NODE": "2"}}),
    ],
)
def test_a_functions_launcher_follows_the_merged_job(first, then):
    fresh = gpujob.job(train, **first | then).spec.command
    old = gpujob.job(train, **first)
    assert gpujob.job(like=old, **then).spec.command == fresh != old.spec.command
    assert gpujob.job(train, like=gpujob.job(["a"], **first), **then).spec.command == fresh


def test_a_function_goes_with_its_command_and_not_with_the_variables():
    old = gpujob.job(train, env={"A": "1"}, secret_env={"B": "2"})
    assert variables(gpujob.job(["true"], like=old)) == ["A", "B"]
    own = [name for name in variables(old) if name in calls.VARIABLES]
    assert variables(gpujob.job(like=old, env={}, secret_env=[])) == own != []


def test_variables_and_secret_variables_are_cleared_apart():
    old = gpujob.job(["a"], env={"A": "1"}, secret_env={"B": "2"})
    assert variables(gpujob.job(like=old, env={})) == ["B"]
    assert variables(gpujob.job(like=old, secret_env=[])) == ["A"]
    assert variables(gpujob.job(like=old, unset="env", env={"C": "3"})) == ["B", "C"]


@pytest.mark.parametrize(
    ("both", "entry", "left"),
    [
        ({"env": {"A": "1", "B": "2"}}, "env=A", {"env": {"B": "2"}}),
        ({"volume": ["a:/a", "b:/b"]}, "volume=/a", {"volume": "b:/b"}),
        ({"volume": ["a:/a", "b:/b"]}, "volume=a:/a", {"volume": "b:/b"}),
        ({"after": ["a", "b"]}, "after=a", {"after": "b"}),
        ({"plugins": ["env", "svc"]}, "plugin=svc", {"plugins": "env"}),
        ({"label": {"x.io/a": "1", "b": "2"}}, "label=x.io/a", {"label": {"b": "2"}}),
        ({"toleration": ["a=1:NoSchedule", "b"]}, "toleration=a=1:NoSchedule", {"toleration": "b"}),
        ({"secret": ["a", "b"]}, "secret=a", {"secret": "b"}),
        ({"pod_labels": {"a": "1", "b": "2"}}, "podLabels=a", {"pod_labels": {"b": "2"}}),
        ({"max_disruptions": 2}, "max-disruptions", {}),
        ({"stop_grace": 5, "stop_signal": "INT"}, "stop", {}),
    ],
)
def test_one_entry_or_any_field_can_be_removed(both, entry, left):
    assert gpujob.job(like=gpujob.job(["a"], **both), unset=entry) == gpujob.job(["a"], **left)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("queu", "no flag or field queu; did you mean queue"),
        ("env=B", "env has no entry 'B'"),
        ("gpus=1", "gpus has no entry"),
        ("env-file=A.env", "env-file has no entry"),
    ],
)
def test_what_is_not_there_cannot_be_unset(text, message):
    with pytest.raises(gpujob.InvalidJob, match=message):
        gpujob.job(like=gpujob.job(["a"], env={"A": "1"}), unset=text)


def test_an_empty_keyword_clears_a_field_that_has_no_flag():
    old = gpujob.job(["a"], pod_labels={"a": "1"}, scheduler_name="other")
    assert gpujob.job(like=old, pod_labels={}, scheduler_name="") == gpujob.job(["a"])


def test_an_empty_text_is_still_a_mistake_with_nothing_to_inherit():
    with pytest.raises(gpujob.InvalidJob, match=r"spec\.queue"):
        gpujob.job(["a"], queue="")


def test_each_task_gets_and_loses_variables(tmp_path):
    task = {"template": {"spec": {"containers": [{"name": "c", "image": "i"}]}}}
    manifest = script("true") | {"spec": {"tasks": [task | {"name": n} for n in "ab"]}}
    (tmp_path / "job.yaml").write_text(documents(manifest))
    old = gpujob.job(like=gpujob.load(tmp_path)[0], env={"A": "1", "B": "2"})
    new = Job(gpujob.job(like=old, unset="env=A"))
    assert [new.main_container(n)["env"] for n in "ab"] == [[{"name": "B", "value": "2"}]] * 2


def test_another_queue_takes_the_place_of_kueues():
    old = stored(gpujob.job(["a"], labels={KUEUE: "first"}))
    assert gpujob.job(like=old).metadata.labels == {KUEUE: "first"}
    moved = gpujob.job(like=old, queue="second")
    assert (moved.metadata.labels, moved.spec.queue) == ({}, "second")
    assert gpujob.job(like=old, queue="").metadata.labels == {}


@pytest.mark.parametrize(
    ("changes", "stays"),
    [
        ({"gpus": 2, "max_retry": 1}, True),
        ({"secret_env": {"TOKEN": "new"}}, True),
        ({"command": ["q", "0.2"]}, True),
        ({"command": ["q", "0.7"]}, False),
        ({"env": {"SEED": "2"}}, False),
        ({"secret_env": {"SEED": "2"}}, False),
        ({"unset": "env"}, False),
        ({"setup": "make"}, False),
    ],
)
def test_a_member_keeps_its_parameters_only_while_they_are_true(changes, stays):
    job = gpujob.job(["q", "{LR}"], env={"SEED": "{S}"}, setup="make {S}")
    [member] = gpujob.sweep(job, {"LR": [0.2], "S": [1]})
    new = gpujob.job(like=stored(member), **changes)
    assert sweeps.parameters(new) == ({"LR": "0.2", "S": "1"} if stays else {})
    assert bool(new.metadata.labels) == bool(new.metadata.annotations) == stays


def test_parameters_are_not_believed_after_an_edit():
    [member] = gpujob.sweep(gpujob.job(["q", "{LR}"]), {"LR": [0.2]})
    assert not sweeps.parameters(replace(member, spec=replace(member.spec, command=("q", "0.7"))))


def test_a_member_that_an_earlier_release_stored_is_judged_alike():
    job = gpujob.job(["q", "0.2"], labels={"gpucloud.dev/sweep": "q"})
    metadata = replace(job.metadata, annotations={"gpucloud.dev/parameters": '{"LR":"0.2"}'})
    old = stored(replace(job, metadata=metadata))
    assert sweeps.parameters(gpujob.job(like=old, gpus=1)) == {"LR": "0.2"}
    assert sweeps.parameters(gpujob.job(["q", "0.7"], like=old)) == {}
