import msgspec
import pytest

from gpujob.api.pods.record import PodReason
from tests.lifecycle.world import World
from tests.support.specs import BASIC, on, short, task

NO_ROOM = PodReason("Unschedulable", "0/1 nodes are available: 1 Insufficient nvidia.com/gpu.")


@pytest.mark.parametrize(("max_retry", "runs"), [(0, 1), (1, 2), (3, 4), (None, 4)])
def test_max_retry_counts_retries(max_retry, runs):
    world = World(short(maxRetry=max_retry, policies=[on("PodFailed", "RestartJob")]))
    while world.phase != "Failed":
        world.start().fail("job").wait(60)
    assert len(world.created) == len(world.status.failures) == runs
    assert world.pods["job"].phase == "Failed"


def test_with_no_policy_retries_are_used_if_there_are_any():
    assert World(short(maxRetry=1)).start().fail("job").counts == (1, 1, 0)
    assert World(short()).start().fail("job").phase == "Failed"


def test_quick_failures_back_off_and_a_long_run_resets_that():
    world = World(short(maxRetry=20))
    waits = []
    for lifetime in [0] * 9 + [600, 0]:
        world.start().wait(lifetime).fail("job")
        failed_at = world.now
        world.wait(100)
        waits.append((world.created[-1].created - failed_at).total_seconds())
    assert waits == [0, 1, 2, 4, 8, 16, 32, 60, 60, 0, 1]


def test_a_task_policy_comes_before_the_jobs_and_list_order_decides():
    spec = {
        "policies": [on("PodFailed", "AbortJob"), on(42, "TerminateJob")],
        "tasks": [task("a", policies=[on(42, "CompleteJob")]), task("b")],
    }
    assert World(spec).start().fail("a-0", code=42).phase == "Completing"
    assert World(spec).start().fail("b-0", code=42).phase == "Aborting"


def test_any_containers_exit_code_matches():
    world = World(short(policies=[on(42, "TerminateJob")])).start()
    world.change("job", phase="Failed", failure=PodReason("Error", exit_codes=(1, 42)))
    assert world.phase == "Terminated"


def test_a_star_does_not_match_success():
    world = World(short(policies=[on("*", "RestartJob")])).start().succeed("job")
    assert (world.phase, world.counts) == ("Succeeded", (0, 0, 0))


def test_a_star_matches_failure_and_eviction_but_pending_only_with_a_timeout():
    spec = short(policies=[on("*", "TerminateJob")])
    assert World(spec).wait(3600).phase == "Pending"
    assert World(spec).start().fail("job").phase == "Terminated"
    assert World(spec).start().vanish("job").phase == "Terminated"


def test_a_policy_on_a_completed_task_ends_the_job_and_stops_the_rest():
    master = task("master", policies=[on("TaskCompleted", "CompleteJob")])
    world = World({"tasks": [master, task("worker", 2)]}).start().succeed("master-0").reap()
    assert (world.phase, world.left_running, len(world.names)) == ("Succeeded", [], 3)


@pytest.mark.parametrize(("worker_fails_after", "result"), [(-1, "Failed"), (0, "Succeeded")])
def test_what_happened_while_the_controller_was_down_is_taken_in_order(worker_fails_after, result):
    master = task("master", policies=[on("TaskCompleted", "CompleteJob")])
    world = World({"tasks": [master, task("worker")]}).start().wait(10)
    world.at_once(
        lambda: world.succeed("master-0").wait(worker_fails_after).fail("worker-0").wait(9)
    )
    assert world.phase == result


def test_task_completed_is_not_raised_again_for_a_success_that_a_resume_kept():
    gate = task("gate", policies=[on("TaskCompleted", "AbortJob")])
    world = World({"tasks": [gate, task("rest")], "scheduling": BASIC}).start().succeed("gate-0")
    assert world.reap().request("ResumeJob").start().phase == "Running"


def test_task_failed_counts_restarts_in_place():
    crashing = task("a", 2, maxRetry=3, policies=[on("TaskFailed", "TerminateJob")])
    world = World({"tasks": [crashing]}).start().change("a-0", restarts=2)
    assert world.phase == "Running"
    assert world.change("a-1", restarts=1).phase == "Terminating"


def test_unknown_works_in_every_attempt():
    world = World(short(2, policies=[on("Unknown", "RestartJob")]))
    for attempt in (1, 2, 3):
        world.start("worker-0").change("worker-1", unplaced=NO_ROOM).wait(6).reap().wait(60)
        assert world.counts == (attempt, 0, attempt)


def test_pod_pending_acts_after_its_timeout_and_never_on_a_running_pod():
    spec = short(policies=[on("PodPending", "TerminateJob", timeout="1m")])
    assert World(spec).wait(59).phase == "Pending"
    assert World(spec).wait(61).phase == "Terminated"
    assert World(spec).wait(59).start().wait(600).phase == "Running"


def test_a_pod_pending_for_lack_of_room_spends_no_retry():
    spec = short(policies=[on("PodPending", "RestartPod", timeout="1m")])
    assert World(spec).wait(61).counts == (0, 1, 0)
    assert World(spec).change("job", unplaced=NO_ROOM).wait(61).counts == (0, 0, 1)


def test_a_delayed_action_is_a_stored_deadline():
    world = (
        World(short(policies=[on("PodFailed", "RestartJob", timeout="30s")])).start().fail("job")
    )
    assert [timer.cause for timer in world.status.timers] == ["PodFailed"]
    assert world.status.message.startswith("RestartJob follows 30s after pod job failed")
    assert world.wait(29).counts == (0, 0, 0)
    assert world.wait(1).counts == (1, 1, 0)


def test_a_timer_does_not_outlive_its_pod():
    spec = short(policies=[on("PodFailed", "TerminateJob", timeout="30s")])
    world = World(spec).start().fail("job").wait(20).request("RestartJob").start().wait(600)
    assert (world.phase, world.status.timers) == ("Running", ())


@pytest.mark.parametrize(("replacement_starts", "counts"), [(True, (0, 0, 1)), (False, (1, 0, 1))])
def test_an_evicted_pod_is_replaced_while_its_timer_runs(replacement_starts, counts):
    world = World(short(2, policies=[on("PodEvicted", "RestartJob", timeout="1m")])).start()
    assert world.evict("worker-0").reap().names == ["worker-0", "worker-1"]
    if replacement_starts:
        world.start()
    assert world.wait(61).counts == counts


def test_a_disruption_restarts_a_gang_and_only_the_pod_under_basic():
    assert World(short(3)).start().evict("worker-1").names == []
    world = World(short(3, scheduling=BASIC)).start().evict("worker-1")
    assert (world.names, world.counts) == (["worker-0", "worker-2"], (0, 0, 1))


def test_ignore_recreates_an_evicted_pod_as_volcano_does():
    world = World(short(2, policies=[on("PodEvicted", "Ignore")])).start().vanish("worker-0")
    assert (world.pods["worker-0"].phase, world.pods["worker-1"].phase) == ("Pending", "Running")


def test_a_pod_that_exits_0_while_evicted_has_not_succeeded():
    world = World(short()).start()
    world.change("job", phase="Succeeded", disruption=PodReason("Evicted"))
    assert (world.phase, world.counts) == ("Pending", (0, 0, 1))


def test_a_threat_of_eviction_is_no_incident_yet():
    assert World(short()).start().change("job", disruption=PodReason("Evicted")).counts == (0, 0, 0)


def test_ranks_that_die_of_a_peers_eviction_spend_no_retry():
    world = World(short(3)).start()
    world.at_once(lambda: world.fail("worker-0", "worker-2").vanish("worker-1").wait(60))
    assert world.counts == (1, 0, 1)
    assert [(f.pod, f.reason) for f in world.status.failures] == [("job-worker-1", "Deleted")]


def test_a_pod_that_cannot_start_fails_the_job_after_five_minutes():
    world = World(short(2, maxRetry=3)).start("worker-0")
    world.change("worker-1", waiting=PodReason("ErrImagePull", "not found")).wait(100)
    message = world.status.message
    world.change("worker-1", waiting=PodReason("ImagePullBackOff", "backing off")).wait(199)
    assert (world.phase, world.status.message) == ("Pending", message)
    assert (world.wait(1).phase, world.status.reason) == ("Failed", "CannotStart")
    assert (world.names, world.left_running) == (["worker-0"], [])


def test_a_failed_pod_with_a_live_sidecar_is_stopped_and_kept():
    world = World(short()).start().change("job", is_busy=True).fail("job", phase="Running")
    assert (world.phase, world.pods["job"].told_to_stop, world.names) == ("Failed", True, ["job"])
    assert world.wait(90).names == []  # No kubelet obeyed.


def test_no_pod_is_created_while_an_old_one_is_terminating():
    world = World(short(2, maxRetry=1)).start().fail("worker-0").wait(3600)
    assert (len(world.created), world.phase) == (2, "Restarting")
    assert "stuck terminating on node node-worker-1" in world.status.message


def test_a_pod_on_a_lost_node_is_deleted_by_force_after_a_bounded_wait():
    world = World(short()).start()
    world.lost_nodes = {"node-job"}
    assert len(world.evict("job", "NodeLost").wait(89).created) == 1
    assert len(world.wait(1).created) == 2
    assert world.status.avoided_nodes == ("node-job",)


def test_silence_counts_as_a_failure_unless_a_policy_matches():
    world = World(short(2, stallTimeout="10m")).start().observe(stalled=True)
    assert (world.phase, world.status.failures[-1].reason) == ("Failed", "Stalled")
    spec = short(2, stallTimeout="10m", policies=[on("Stalled", "AbortJob")])
    assert World(spec).start().observe(stalled=True).phase == "Aborting"


def test_each_attempts_gpu_seconds_are_put_aside_to_be_split():
    world = World(short(2, gpus=4, maxRetry=1)).start().wait(100).fail("worker-0").reap()
    world.start().wait(300).succeed("worker-0", "worker-1")
    time = world.status.gpu_seconds
    ended = [(each.seconds, each.is_fault, each.follows_fault) for each in time.unsplit]
    # A start in whole seconds stands for the middle of that second.
    assert ended == [(4 * (100 + 99.5), True, False), (8 * 300, False, True)]
    assert time.total == 3198
    (first,) = world.status.attempts
    assert (first.reason, (first.end_time - first.running_time).seconds) == ("PodFailed", 100)


def test_700_restarts_keep_exact_totals_in_a_small_status():
    world = World(short(2, gpus=1, maxRetry=700))
    for _ in range(700):
        world.start().wait(1).fail("worker-0", message='"\x01é' * 2000).reap().wait(60)
    assert (world.counts, world.status.gpu_seconds.total) == ((700, 700, 0), 1400)
    assert len(msgspec.json.encode(world.status)) < 64 * 1024


def test_a_slow_sidecar_gets_its_whole_grace_period():
    world = World({"tasks": [task("a", pod={"terminationGracePeriodSeconds": 600})]}).start()
    assert world.fail("a-0", phase="Running").wait(650).names == ["a-0"]


def test_an_ignored_failure_beside_a_live_container_is_explained():
    world = (
        World(short(policies=[on("PodFailed", "Ignore")]))
        .start()
        .change("job", is_busy=True)
        .fail("job", phase="Running")
    )
    assert world.status.message.startswith("A container of pod job has failed")


def test_restarting_a_task_ends_the_timers_of_its_other_pods():
    world = World(short(3, policies=[on("PodEvicted", "RestartTask", timeout="30s")])).start()
    world.vanish("worker-0").wait(10).vanish("worker-1").wait(20).reap()
    assert world.uids() == world.wait(600).uids()


def test_a_pod_whose_phase_only_lags_is_not_told_to_stop():
    assert not World(short()).start().fail("job", phase="Running").pods["job"].told_to_stop


@pytest.mark.parametrize(("has_finalizers", "made"), [(False, 2), (True, 1)])
def test_a_deletion_that_was_cut_off_half_way_is_repeated(has_finalizers, made):
    world = World(short())
    world.change("job", deleted=world.now, has_finalizers=has_finalizers).wait(5)
    assert len(world.created) == made
