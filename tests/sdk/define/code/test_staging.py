"""A job that is being defined carries its code and its secret values."""

import copy
import gc
import pickle
import weakref

import msgspec
import pytest
from msgspec.structs import replace

import gpujob
from gpujob.sdk.define.code.staging import Staged

TOKEN = "only-in-this-test"
TASKS = """\
apiVersion: gpucloud.dev/v1
kind: GpuJob
metadata: {name: j}
spec:
  tasks: [{name: t, template: {spec: {containers: [{name: c, image: i, command: [x]}]}}}]
"""


@pytest.fixture
def define(folder):
    root = folder({"a": "", "job.yaml": TASKS})
    return lambda *command, **more: gpujob.job(command, code=root, secret_env={"T": TOKEN}, **more)


def carried(job):
    staged = Staged.of(job)
    return [s.files for s in staged.snapshots.values()], list(staged.variables.values())


@pytest.mark.parametrize(
    "derive",
    [
        copy.copy,
        copy.deepcopy,
        lambda job: pickle.loads(pickle.dumps(job)),
        lambda job: replace(job, spec=replace(job.spec, gpus=2)),
        lambda job: gpujob.job(like=job, gpus=2, env={"A": "b"}),
        lambda job: gpujob.job(["x"], env=None, like=gpujob.sweep(job, {"x": [1]})[0]),
    ],
)
def test_a_copy_keeps_the_code_and_secrets_when_the_original_is_gone(define, derive):
    derived = derive(define("{x}"))
    gc.collect()
    assert carried(derived) == ([2], [{"T": TOKEN.encode()}])
    assert gpujob.snapshot_of(derived).files == 2


def test_a_job_with_tasks_carries_code_and_secrets_too(define):
    [loaded] = gpujob.load(gpujob.snapshot_of(define("x")).folder / "job.yaml")
    assert carried(copy.deepcopy(define(like=loaded))) == ([2], [{"T": TOKEN.encode()}])


def test_secret_values_show_nowhere_and_staging_changes_no_comparison(define):
    job = define("x")
    encoded = msgspec.json.encode(job)
    shown = [encoded, job.spec, msgspec.to_builtins(job), gpujob.to_yaml(job), Staged.of(job)]
    assert TOKEN not in repr([*shown, *gpujob.render(job)])
    stored = msgspec.json.decode(encoded, type=gpujob.GpuJob)
    assert (job, stored, repr(job.spec)) == (stored, job, repr(stored.spec))
    assert len({job.spec.code, stored.spec.code}) == 1


def test_a_snapshot_goes_with_its_last_job_and_an_overridden_secret_is_not_kept(define):
    job = define("x")
    snapshot = weakref.ref(gpujob.snapshot_of(job))
    job = gpujob.job(like=job, secret_env={"T": "new"})
    assert carried(job) == ([2], [{"T": b"new"}])
    del job
    gc.collect()
    assert snapshot() is None


@pytest.mark.parametrize("value", ["a\0b", "x" * 140_000], ids=["NUL", "long"])
def test_a_value_that_no_process_could_start_with_is_refused(value):
    with pytest.raises(gpujob.InvalidJob, match="no variable can hold"):
        gpujob.job(["x"], secret_env={"T": value})
