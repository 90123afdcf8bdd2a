"""Scaling, editing, suspending and obstacles."""

from datetime import timedelta

import pytest
from msgspec.structs import replace

from gpujob.api.reasons.waiting import Waiting
from gpujob.lifecycle import Obstacle
from tests.lifecycle.world import OWNER, World
from tests.support.specs import BASIC, on, short, task


def test_scaling_down_is_no_eviction():
    world = World(short(4, policies=[on("PodEvicted", "RestartJob")])).start().scale("worker", 2)
    assert (world.reap().names, world.counts) == (["worker-0", "worker-1"], (0, 0, 0))


def test_scaling_back_up_waits_for_the_old_pod_and_charges_nothing():
    world = World(short(3)).start().scale("worker", 2).scale("worker", 3)
    assert world.status.message == "Waiting for old pods of task worker to stop"
    assert (len(world.reap().names), world.counts) == (3, (0, 0, 0))


def test_a_pending_job_scales_and_counts():
    world = World(short(4)).scale("worker", 2)
    assert (world.phase, world.status.tasks[0].pending, len(world.pods)) == ("Pending", 2, 2)


def test_a_job_scaled_to_zero_lives_on():
    world = World({"tasks": [task("a", 2)]}).start().scale("a", 0).reap().wait(3600)
    assert (world.phase, world.status.message, world.pods) == ("Running", "Scaled to zero", {})
    assert world.scale("a", 1).start().succeed("a-0").phase == "Succeeded"


def test_scaling_to_or_from_one_replica_starts_a_new_attempt():
    world = World(short(1)).start().scale("worker", 2).reap()
    assert (world.names, world.counts) == (["worker-0", "worker-1"], (1, 0, 0))
    assert (world.scale("worker", 1).names, world.counts) == (["job"], (2, 0, 0))


def test_pods_that_were_told_the_size_are_all_replaced_on_scaling():
    world = World(short(2), fixed_membership=True).start().scale("worker", 3).reap()
    assert [pod.attempt for pod in world.pods.values()] == [1, 1, 1]


@pytest.mark.parametrize("edit", [{"image": "other"}, {"command": ["other"]}, {"gpus": 2}])
@pytest.mark.parametrize("ending", ["start", "succeed", "fail"])
def test_editing_the_short_form_starts_a_new_run(edit, ending):
    world = getattr(World(short()).start(), ending)("job").edit(**edit).reap()
    assert (world.phase, world.counts, world.pods["job"].attempt) == ("Pending", (1, 0, 0), 1)
    assert world.status.completion_time is None
    assert all(condition.status == "False" for condition in world.status.conditions)


def test_other_edits_leave_a_finished_job_finished():
    world = World(short()).start().succeed("job").edit(replicas=3, maxRetry=9, suspend=True)
    assert (world.phase, len(world.created), world.status.observed_generation) == (
        "Succeeded",
        1,
        2,
    )


def test_an_edit_that_overtakes_the_first_status_still_replaces_the_pods():
    world = World(short(), settle=False)
    for step in world.steps(world.decide()):
        step()
    world.at_once(lambda: world.edit(image="other"))
    assert world.pods["job"].revision == world.job.pod_revision


def test_a_suspension_that_overtakes_the_first_status_still_ends_an_attempt():
    world = World(short(), settle=False)
    for step in world.steps(world.decide()):
        step()
    world.at_once(lambda: world.edit(suspend=True))
    assert world.reap().edit(suspend=False).counts == (1, 0, 0)


def test_a_job_born_suspended_starts_with_attempt_0():
    world = World(short(2, suspend=True))
    assert (world.phase, world.pods, world.status.start_time) == ("Aborted", {}, None)
    assert (len(world.edit(suspend=False).pods), world.counts) == (2, (0, 0, 0))


@pytest.mark.parametrize(("scheduling", "rerun"), [(None, [0, 1]), (BASIC, [1])])
def test_a_resumed_gang_has_all_its_ranks_and_a_basic_job_keeps_its_successes(scheduling, rerun):
    world = World(short(2, scheduling=scheduling)).start().succeed("worker-0")
    world.edit(suspend=True).reap().edit(suspend=False)
    assert [pod.index for pod in world.created if pod.attempt == 1] == rerun
    assert world.counts == (1, 0, 0)


def test_only_a_request_resumes_what_a_policy_aborted():
    world = World(short(policies=[on("PodFailed", "AbortJob")])).start().fail("job")
    assert world.edit(suspend=False).phase == "Aborted"
    assert (world.request("ResumeJob").phase, world.counts) == ("Pending", (1, 0, 0))


def test_a_request_does_not_resume_a_suspended_job():
    assert World(short(suspend=True)).request("ResumeJob").phase == "Aborted"


def test_a_request_is_carried_out_once():
    world = World(short()).request("RestartJob").edit(maxRetry=5).wait(600).settle()
    assert world.counts == (1, 0, 0)


def test_terminate_works_on_a_job_that_restarts_or_is_aborted():
    assert World(short()).start().request("RestartJob").request("TerminateJob").reap().phase == (
        "Terminated"
    )
    assert World(short(suspend=True)).request("TerminateJob").phase == "Terminated"


def test_an_obstacle_never_ends_a_job():
    world = World(short(), settle=False)
    world.automatic = True
    for _ in range(100):
        obstacle = Obstacle(
            "passing", Waiting("Outage", detail="An outage"), world.now + timedelta(seconds=30)
        )
        world.observe(obstacle=obstacle).wait(29)
    assert (world.phase, world.status.message, len(world.statuses)) == ("Pending", "An outage", 1)


def test_a_mistake_fails_a_new_job_but_spares_a_running_one():
    mistake = Obstacle("mistake", Waiting("InvalidSpec", detail="spec.plugins.svc: too many hosts"))
    assert World(short()).observe(obstacle=mistake).phase == "Failed"
    world = World(short()).start().observe(obstacle=mistake)
    assert (world.phase, world.names, world.status.message) == (
        "Running",
        ["job"],
        mistake.waiting.detail,
    )


def test_a_namesakes_pod_is_waited_for_and_never_touched():
    world = World(short())
    theirs = replace(world.pods["job"], owner=replace(OWNER, uid="earlier"), phase="Succeeded")
    world = World(short(), settle=False)
    world.at_once(lambda: world.pods.update(job=theirs))
    assert (world.phase, world.pods["job"]) == ("Pending", theirs)
    assert "earlier job with this name" in world.status.message


def test_a_refused_size_is_never_taken_on():
    world = World(short(2), fixed_membership=True).start()
    world.surroundings["obstacle"] = Obstacle(
        "mistake", Waiting("InvalidSpec", detail="too many hosts")
    )
    assert world.scale("worker", 9000).phase == "Running"
    world.surroundings.clear()
    assert (world.scale("worker", 2).phase, world.counts) == ("Running", (0, 0, 0))


def test_a_success_at_another_size_does_not_count_after_resuming():
    world = World(short(2)).start().succeed("worker-0").edit(suspend=True).reap()
    assert world.scale("worker", 1).edit(suspend=False).names == ["job"]


def test_suspending_a_job_whose_work_is_done_does_not_run_it_again():
    world = World(short(2)).start()
    world.at_once(lambda: world.succeed("worker-0", "worker-1").edit(suspend=True))
    assert world.phase == "Succeeded"


def test_a_later_stage_that_is_refused_part_of_the_way_gives_its_pods_back():
    train = task("train", 4, dependsOn={"name": ["prepare"], "condition": "Succeeded"})
    world = World({"tasks": [task("prepare"), train]}).start()
    world.automatic = False
    plan = world.succeed("prepare-0").decide()
    world.store(plan)
    for step in world.steps(plan)[:2]:
        step()
    quota = Obstacle(
        "refusal",
        Waiting("QuotaExceeded", refused="Pod/a", detail="exceeded quota"),
        world.now + timedelta(seconds=1),
    )
    assert world.at_once(lambda: world.observe(obstacle=quota)).names == ["prepare-0"]
