import pytest

from gpujob.api.quorum import Quorum
from tests.lifecycle.world import World
from tests.support.specs import on, short, task

IGNORE = [on("PodFailed", "Ignore")]


def test_a_job_is_pending_then_running_then_succeeded():
    world = World(short(2, gpus=4)).start().succeed("worker-0").succeed("worker-1")
    assert list(dict.fromkeys(s.phase for s in world.statuses)) == [
        "Pending",
        "Running",
        "Succeeded",
    ]
    assert (world.status.gpus, world.status.tasks[0].succeeded_indexes) == (8, "0-1")


def test_first_pods_go_before_any_status():
    plan = World(short(2), settle=False).decide()
    assert len(plan.create) == 2
    assert plan.store_within


@pytest.mark.parametrize(
    ("job_minimum", "task_minimum", "min_success", "successes", "others", "result"),
    [
        (4, 2, None, ["a-0", "a-1", "b-0"], "fail", "Failed"),
        (3, 2, None, ["a-0", "a-1", "b-0"], "fail", "Succeeded"),
        (2, 1, None, ["a-0", "a-1"], "fail", "Failed"),
        (2, 1, 3, ["a-0", "b-0"], "fail", "Failed"),
        (4, 2, 1, ["a-0"], "run", "Succeeded"),
        (2, 1, None, ["a-0", "b-0"], "run", "Running"),
    ],
)
@pytest.mark.parametrize("policies", [[], IGNORE], ids=["no policy", "Ignore"])
def test_success_needs_the_minimums_of_the_job_and_of_each_task_or_min_success(
    job_minimum, task_minimum, min_success, successes, others, result, policies
):
    tasks = [task(name, 2, minAvailable=task_minimum) for name in "ab"]
    spec = {"minAvailable": job_minimum, "minSuccess": min_success, "tasks": tasks}
    world = World(spec | {"policies": policies}).start().succeed(*successes)
    if others == "fail":
        world.fail(*(name for name in world.names if name not in successes))
    assert world.phase == result


def test_min_success_frees_the_other_pods():
    world = World(short(3, minSuccess=1)).start().succeed("worker-1")
    assert (world.phase, world.left_running, len(world.names)) == ("Succeeded", [], 3)


def test_a_failure_that_puts_success_out_of_reach_fails_the_job_at_once():
    world = World(short(4, minAvailable=3)).start().fail("worker-0")
    assert world.phase == "Running"
    world.fail("worker-1", code=7)
    assert (world.phase, world.left_running, len(world.names)) == ("Failed", [], 4)
    assert world.status.message == "Pod job-worker-1 failed with exit code 7"


def test_ignore_waits_for_every_pod():
    world = World(short(2, policies=IGNORE)).start().fail("worker-0")
    assert world.phase == "Running"
    assert world.succeed("worker-1").phase == "Failed"


def test_counts_outlive_the_pods():
    world = World(short(3)).start().succeed("worker-0").fail("worker-2").reap()
    world.vanish(*world.names)
    (counts,) = world.status.tasks
    assert (counts.succeeded, counts.failed, counts.running, world.pods) == (1, 1, 0, {})


def test_a_pod_that_is_deleted_after_its_success_does_not_run_again():
    world = World(short(2)).start().succeed("worker-0").vanish("worker-0")
    assert (world.names, world.counts) == (["worker-1"], (0, 0, 0))
    assert world.succeed("worker-1").phase == "Succeeded"


def test_a_finished_job_is_never_written_again():
    world = World(short()).start().succeed("job")
    written = len(world.statuses)
    world.wait(3600).vanish("job")
    assert len(world.statuses) == written
    assert world.plan.wake_at is None


def depending(**depends_on):
    last = task("last", dependsOn={"name": ["a", "b"], **depends_on})
    return World({"tasks": [task("a", 2), task("b"), last]})


def test_depends_on_all_waits_for_each_task_to_be_ready():
    world = depending().start("a-0", "a-1").start("b-0", ready=False)
    assert "last-0" not in world.names
    assert world.status.message == "Task last waits for b to be ready"
    assert "last-0" in world.change("b-0", ready=True).names


def test_depends_on_any_waits_for_one():
    assert "last-0" in depending(iteration="any").start("b-0").names


def test_depends_on_succeeded_runs_stages_in_turn():
    world = depending(condition="Succeeded").start().succeed("a-0", "b-0")
    assert (world.phase, "last-0" in world.names) == ("Running", False)
    assert world.succeed("a-1").start().succeed("last-0").phase == "Succeeded"


def test_the_gang_leaves_out_pods_that_wait_for_it():
    assert Quorum.of(depending().job).size == 3


def test_a_job_whose_dependency_failed_does_not_wait_for_ever():
    tasks = [task("a"), task("b", dependsOn={"name": ["a"], "condition": "Succeeded"})]
    assert World({"tasks": tasks, "policies": IGNORE}).start().fail("a-0").phase == "Failed"


def test_the_deadline_fails_the_job_and_frees_its_pods():
    world = World(short(2, activeDeadlineSeconds=60)).start().wait(59)
    assert world.phase == "Running"
    world.wait(1)
    assert (world.phase, world.status.reason, world.left_running) == (
        "Failed",
        "DeadlineExceeded",
        [],
    )


def test_the_deadline_does_not_run_during_suspension_and_starts_anew():
    world = World(short(activeDeadlineSeconds=60)).start().wait(50)
    world.edit(suspend=True).reap().wait(500).edit(suspend=False).start().wait(50)
    assert world.phase == "Running"
    assert world.wait(10).phase == "Failed"


@pytest.mark.parametrize(("ends_after", "result"), [(50, "Succeeded"), (70, "Failed")])
def test_an_absent_controller_changes_no_race_with_the_deadline(ends_after, result):
    world = World(short(activeDeadlineSeconds=60)).start()
    world.at_once(lambda: world.wait(ends_after).succeed("job").wait(100))
    assert world.phase == result


def test_the_ttl_deletes_a_finished_job_but_not_an_aborted_one():
    world = World(short(ttlSecondsAfterFinished=30)).start().request("AbortJob").reap().wait(100)
    assert not world.request("TerminateJob").wait(29).job_deleted
    assert world.wait(1).job_deleted


def test_pods_do_not_wait_for_ever_for_a_task_that_can_never_start():
    tasks = [task("worker", 2), task("master", dependsOn={"name": ["worker"]})]
    world = World({"tasks": tasks, "policies": IGNORE}).start("worker-0").fail("worker-1")
    assert (world.phase, world.status.reason) == ("Failed", "DependencyFailed")


@pytest.mark.parametrize(("deleted_after", "phase"), [(600, "Succeeded"), (5, "Restarting")])
def test_a_success_that_is_still_visible_counts_if_it_clearly_came_first(deleted_after, phase):
    world = World(short()).start()
    world.change("job", has_finalizers=True)
    world.at_once(lambda: world.succeed("job").wait(deleted_after).change("job", deleted=world.now))
    assert world.phase == phase
