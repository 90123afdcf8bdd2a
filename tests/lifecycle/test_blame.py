"""The cluster's faults cost the job nothing, and the job's own do not loop for ever."""

import pytest

from gpujob.api.pods.record import PodReason
from gpujob.api.validation.warnings import spec_warnings
from tests.lifecycle.world import World
from tests.support.specs import BASIC, on, short, task

ECC = "RuntimeError: CUDA error: uncorrectable ECC error encountered"
NO_PEER = "torch.distributed.DistStoreError: Timed out after 901 seconds waiting for clients."
TIMEOUT = PodReason("ErrImagePull", "dial tcp: i/o timeout")
ON_FAILURE = {"restartPolicy": "OnFailure"}


def squeeze(world, name):
    cause = PodReason(
        "Evicted", "The node was low on resource", world.now, diagnosis="NodePressure"
    )
    return world.change(name, phase="Failed", disruption=cause, failure=cause, ended=world.now)


def place(world, name, **fields):
    return world.change(name, node=f"node-{name}", placed=world.now, **fields)


def test_a_broken_gpu_spends_no_retry_and_its_node_is_avoided():
    world = World(short(2)).start()
    for _ in range(5):
        world.wait(3600).fail("worker-1", message=ECC).reap().start()
    assert (world.counts, world.status.avoided_nodes) == ((5, 0, 5), ("node-worker-1",))


def test_a_gpu_fault_at_every_start_is_the_jobs_own():
    world = World(short(2))
    for _ in range(3):
        world.start().fail("worker-1", message=ECC).reap().wait(5)
    last = world.status.failures[-1]
    assert (world.phase, world.counts) == ("Failed", (2, 0, 2))
    assert (last.reason, last.diagnosis) == ("Error", "GpuFault")


@pytest.mark.parametrize("scheduling", [None, BASIC])
def test_a_job_that_fills_the_disk_each_time_backs_off_and_ends(scheduling):
    world = World(short(2, scheduling=scheduling))
    squeeze(world.start(), "worker-1").reap()
    squeeze(world.start(), "worker-1").reap()
    assert world.status.waiting.reason == "Backoff"
    squeeze(world.wait(1).start(), "worker-1").reap()
    assert (world.phase, world.status.disruption_count, world.left_running) == ("Failed", 2, [])
    assert world.names == ["worker-0", "worker-1"]
    assert world.status.cause.pod_reason == "NodePressure"


def test_a_rank_that_waited_for_a_peer_that_never_started_spends_no_retry():
    world = place(World(short(2)).start("worker-0"), "worker-1")
    world.wait(900).fail("worker-0", message=NO_PEER)
    assert (world.counts, world.status.avoided_nodes) == ((1, 0, 1), ("node-worker-1",))
    assert "waited in vain for a peer" in world.status.message


@pytest.mark.parametrize(
    ("spec", "seconds", "message"),
    [(short(2), 3, "SyntaxError: invalid syntax"), (short(2, minAvailable=1), 900, NO_PEER)],
)
def test_a_quick_crash_or_a_spare_peer_is_no_excuse(spec, seconds, message):
    world = World(spec).start("worker-0").wait(seconds).fail("worker-0", message=message)
    assert (world.status.disruption_count, world.status.failures[-1].reason) == (0, "Error")


def test_a_peer_that_never_starts_ends_the_job_at_last():
    world = World(short(2))
    for _ in range(3):
        world.start("worker-0").wait(300).fail("worker-0", message=NO_PEER).reap()
    assert (world.phase, world.counts) == ("Failed", (2, 0, 2))


@pytest.mark.parametrize("removal", [World.vanish, World.evict])
def test_a_crash_that_was_seen_stays_a_crash(removal):
    world = World(short(2, policies=[on(42, "TerminateJob", timeout="1m")])).start()
    world.fail("worker-1", code=42, message="ValueError: no").wait(10)
    removal(world, "worker-1").wait(51).reap()
    [failure] = world.status.failures
    assert (world.phase, world.counts) == ("Terminated", (0, 0, 0))
    assert (failure.exit_code, failure.exception) == (42, "ValueError: no")


def test_one_registry_error_before_a_long_pull_fails_nothing():
    world = place(World(short()), "job", waiting=TIMEOUT).wait(29 * 60)
    assert world.change("job", waiting=None, phase="Running").counts == (0, 0, 0)


def test_a_pull_that_fails_on_one_node_moves_the_pod_and_not_for_ever():
    world = World(short(2))
    for _ in range(3):
        world.start("worker-0").change("worker-0", is_busy=True)
        place(world, "worker-1", waiting=TIMEOUT).wait(600).reap().wait(5)
    assert (world.status.reason, world.counts) == ("CannotStart", (2, 0, 2))
    assert world.status.avoided_nodes == ("node-worker-1",)


@pytest.mark.parametrize("waiting", [None, TIMEOUT, PodReason("ContainerCreating", "Multi-Attach")])
def test_a_placed_pod_that_never_starts_has_a_deadline(waiting):
    world = place(World(short()), "job", waiting=waiting).wait(30 * 60 - 1)
    assert (world.phase, world.wait(1).status.reason, world.names) == ("Pending", "CannotStart", [])


def test_a_policy_for_pending_pods_replaces_the_deadline_for_starting():
    world = World(short(policies=[on("PodPending", "AbortJob", timeout="2h")]))
    assert place(world, "job").wait(7000).phase == "Pending"


def crash_loop(world, restarts, container="main"):
    crash = PodReason("Error", "KeyError: 'lr'", world.now, (3,), container)
    return world.start().change("a-0", restarts=restarts, last_crash=crash)


def test_a_crash_loop_ends_with_no_policy_and_keeps_its_evidence():
    world = World({"tasks": [task("a", pod=ON_FAILURE)], "maxRetry": 1})
    assert crash_loop(world, 5).counts == (0, 0, 0)
    assert crash_loop(world, 6, "proxy").counts == (0, 0, 0)
    crash_loop(crash_loop(world, 6).reap(), 6)
    last = world.status.failures[-1]
    assert (world.phase, world.counts) == ("Failed", (1, 1, 0))
    assert (last.reason, last.exit_code, last.exception) == ("CrashLoop", 3, "KeyError: 'lr'")


def test_a_container_that_got_through_after_many_restarts_runs_on():
    world = World({"tasks": [task("a", pod=ON_FAILURE)]}).start()
    assert world.change("a-0", restarts=9).phase == "Running"


def test_a_trainer_that_exits_beside_an_injected_proxy_has_finished():
    world = World(short()).start().change("job", is_busy=True, finished=("proxy",)).wait(60)
    assert world.change("job", finished=("job",), ended=world.now).phase == "Running"
    assert (world.wait(5).phase, world.pods["job"].told_to_stop) == ("Succeeded", True)


def test_a_job_that_its_queue_deactivates_is_not_started_again():
    world = World(short(2)).start().evict("worker-0", "Deactivated").reap().wait(600)
    assert (world.phase, world.status.reason, world.left_running) == ("Aborted", "Deactivated", [])
    assert (world.names, len(world.created)) == (["worker-1"], 2)


@pytest.mark.parametrize(
    ("policies", "pod", "words"),
    [
        ([on("PodPending", "AbortJob")], {}, "needs a timeout"),
        ([on("Stalled", "RestartJob")], {}, "needs spec.stallTimeout"),
        ([on("JobUpdated", "RestartJob")], {}, "never raised"),
        ([on("TaskFailed", "RestartJob")], {}, "use PodFailed"),
        ([on("PodFailed", "RestartJob")], ON_FAILURE, "do not fail"),
        ([on(3, "RestartJob")], ON_FAILURE, "do not fail"),
        ([on(-9, "RestartJob")], {}, "between 1 and 255"),
        ([on("PodFailed", "RestartJob"), on(3, "AbortJob")], {}, "put this one first"),
        ([on("PodFailed", "RestartPartition")], {}, "needs a task with a partitionPolicy"),
        ([on("PodFailed", "ResumeJob")], {}, "nothing to resume"),
        ([on(3, "AbortJob"), on("PodFailed", "RestartJob"), on("Unknown", "AbortJob")], {}, None),
        ([on("TaskFailed", "RestartJob"), on("PodFailed", "Ignore")], ON_FAILURE, None),
    ],
)
def test_a_policy_that_can_never_act_gets_a_warning(policies, pod, words):
    job = World({"tasks": [task("a", pod=pod)], "policies": policies}, settle=False).job
    found = [(w.field, words and words in w.message) for w in spec_warnings(job)]
    assert found == ([(f"spec.policies[{len(policies) - 1}]", True)] if words else [])


@pytest.mark.parametrize(
    ("replicas", "mode", "count"),
    [(2, "ReadWriteOnce", 1), (1, "ReadWriteOnce", 0), (2, "ReadWriteMany", 0)],
)
def test_a_claim_for_one_node_gets_a_warning_in_a_job_of_several_pods(replicas, mode, count):
    volumes = [{"mountPath": "/data", "volumeClaim": {"accessModes": [mode]}}]
    job = World(short(replicas, volumes=volumes), settle=False).job
    assert len(list(spec_warnings(job))) == count


@pytest.mark.parametrize(
    ("policies", "phase"), [([], "Succeeded"), ([on("TaskCompleted", "Ignore")], "Running")]
)
def test_a_job_does_not_wait_for_its_servers(policies, phase):
    spec = {"tasks": [task("ps"), task("worker", 2)], "policies": policies}
    world = World(spec, servers=("ps",)).start().succeed("worker-0")
    assert (world.phase, world.succeed("worker-1").phase) == ("Running", phase)
    assert ("ps-0" in world.left_running) == (phase == "Running")
