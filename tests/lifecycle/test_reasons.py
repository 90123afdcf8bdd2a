"""`status.waiting` and `status.cause`, and the sentences that are made from them."""

import runpy
from datetime import timedelta
from pathlib import Path

import msgspec
import pytest
from msgspec.structs import replace

from gpujob.api.pods.record import PodReason
from gpujob.api.reasons.cause import Cause, CauseReason
from gpujob.api.reasons.messages import describe_cause, describe_waiting
from gpujob.api.reasons.stored_cause import cause_of
from gpujob.api.reasons.waiting import Waiting, WaitReason
from gpujob.api.validation.checks import late_mistakes
from gpujob.lifecycle import Obstacle
from gpujob.sdk.jobs import outcome
from tests.lifecycle.world import World
from tests.support.specs import on, short, task

PAIR = {"schedulingPolicy": {"gang": {"minCount": 2}}}


def as_released(world):
    """The status as the first release stored it, or as its CRD prunes it."""
    world.stored = replace(world.stored, status=replace(world.status, cause=None, waiting=None))
    return world


def test_the_table_of_reasons_is_up_to_date():
    script = runpy.run_path(Path(__file__).parents[2] / "scripts" / "generate_reasons.py")
    assert script["TARGET"].read_text() == script["text"](), "run: make generate"


def test_every_reason_has_a_sentence_and_an_unknown_one_shows_its_detail():
    for reason in WaitReason:
        assert describe_waiting(Waiting(reason)) != reason
    for reason in CauseReason:
        assert describe_cause(Cause(reason)) != reason
    assert describe_waiting(Waiting("Lunch", detail="back at two")) == "back at two"
    assert describe_cause(Cause("Lunch")) == "Lunch"


def test_a_restart_and_the_last_failure_are_data():
    world = World(short(2, maxRetry=1)).start().fail("worker-1", code=7)
    pod = {"pod": "job-worker-1", "podReason": "Error", "exitCode": 7, "node": "node-worker-1"}
    failed = {"reason": "PodFailed", "task": "worker", "limit": 1, **pod}
    restart = {"attempt": 0, "action": "RestartJob", "retry": 1}
    assert msgspec.to_builtins(world.status.cause) == failed | restart
    assert world.status.waiting == Waiting("Stopping")
    world.reap().start()
    assert (world.status.cause, world.status.waiting, world.status.message) == (None, None, "")
    world.fail("worker-1", code=7).reap()
    end = {"attempt": 1, "exhausted": "maxRetry"}
    assert (msgspec.to_builtins(world.status.cause), world.status.waiting) == (failed | end, None)


def test_the_schedulers_words_are_parsed_before_they_are_cut_short():
    taints = ", ".join(f"1 node(s) had untolerated taint {{team-{n}: x}}" for n in range(40))
    words = f"0/42 nodes are available: {taints}, 2 Insufficient amd.com/gpu."
    world = World(short()).change("job", unplaced=PodReason("Unschedulable", words))
    said = world.status.waiting.scheduler
    assert (said.insufficient, said.rules, said.hopeless) == (("amd.com/gpu",), ("Taint",), False)
    assert max(map(len, (said.message, said.brief, world.status.message))) == 1024


@pytest.mark.parametrize(
    "ending",
    [
        lambda world: world.fail("worker-0", code=3),
        lambda world: world.evict("worker-0"),
        lambda world: world.request("TerminateJob"),
        lambda world: world.edit(suspend=True),
    ],
)
def test_a_status_with_no_cause_comes_to_the_same_end(ending):
    new, old = (ending(World(short(2, maxDisruptions=0)).start()) for _ in range(2))
    derived, stored = cause_of(as_released(old).status), new.status.cause
    for field in ("reason", "pod", "exit_code", "exhausted", "limit"):
        assert getattr(derived, field) == getattr(stored, field)
    assert outcome.fatal_failure(old.stored) == outcome.fatal_failure(new.stored)
    assert (old.reap().phase, old.status.message) == (new.reap().phase, new.status.message)


def test_a_finished_job_with_no_cause_is_left_as_it_is():
    world = as_released(World(short()).start().succeed("job"))
    assert world.decide().status is None


def test_a_failure_that_the_job_survived_is_not_its_exit_code():
    policies = [on("PodFailed", "RestartPod"), on("TaskCompleted", "TerminateJob")]
    world = World({"tasks": [task("a"), task("b")], "policies": policies}).start()
    world.fail("a-0", code=7).start().succeed("a-0").reap()
    assert world.phase == "Terminated"
    for stored in (world.stored, as_released(world).stored):
        assert (outcome.fatal_failure(stored), outcome.exit_code(stored)) == (None, 1)


def test_a_tasks_own_gang_keeps_its_pods_when_a_quota_refuses_a_spare_one():
    world = World({"tasks": [task("a", 8, gpus=1, scheduling=PAIR)]}, settle=False)
    for step in world.steps(world.decide())[:4]:
        step()
    refusal = Obstacle("refusal", Waiting("QuotaExceeded"), world.now + timedelta(seconds=9))
    world.automatic = True
    assert world.observe(obstacle=refusal).names == ["a-0", "a-1", "a-2", "a-3"]


def test_a_tasks_own_gang_is_whole_without_its_spare_pods():
    spec = {"tasks": [task("a", 8, scheduling=PAIR)], "policies": [on("Unknown", "RestartJob")]}
    world = World(spec).start("a-0", "a-1", "a-2", "a-3")
    world.change("a-4", "a-5", "a-6", "a-7", unplaced=PodReason("Unschedulable")).wait(60)
    assert world.counts == (0, 0, 0)


@pytest.mark.parametrize(("count", "refused"), [(2, False), (4, True)])
def test_a_gang_cannot_count_pods_that_wait_for_it(count, refused):
    tasks = [task("a", 2), task("b", 2, dependsOn={"name": ["a"]})]
    scheduling = {"schedulingPolicy": {"gang": {"minCount": count}}}
    job = World({"tasks": tasks, "scheduling": scheduling}, settle=False).job
    field = "spec.scheduling.schedulingPolicy.gang.minCount"
    assert [mistake.field for mistake in late_mistakes(job)] == [field] * refused


@pytest.mark.parametrize(
    ("resource", "operator", "gpus", "stored"),
    [
        ("amd.com/gpu", (), 4, ()),
        ("nvidia.com/mig-1g.5gb", (), 4, ()),
        ("habana.ai/gaudi", (), 4, ()),
        ("google.com/tpu", (), 4, ()),
        ("rdma/hca", (), 0, ()),
        ("example.com/npu", ("example.com/npu", "example.com/other"), 4, ("example.com/npu",)),
    ],
)
def test_gpus_of_any_vendor_are_counted(resource, operator, gpus, stored):
    world = World(short(2, resources={"limits": {resource: 2}}), operator_gpus=operator)
    world.start().wait(100).succeed("worker-0", "worker-1")
    held = world.status.gpu_seconds.total if world.status.gpu_seconds else 0
    assert (world.status.gpus, held, world.status.gpu_resources) == (gpus, gpus * 100, stored)
    world.operator_gpus = None  # As a client sees it.
    assert world.job.gpus == gpus


def test_whatever_gpu_resource_names_is_a_gpu():
    job = World(short(2, gpus=3, gpuResource="example.com/npu")).job
    [container] = job.tasks["worker"].template["spec"]["containers"]
    assert (job.gpus, container["resources"]) == (6, {"limits": {"example.com/npu": "3"}})
