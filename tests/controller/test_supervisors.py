"""What the controller puts in a supervised pod, reads from it, and spends on it."""

import asyncio
import base64
import json
from collections import Counter
from datetime import timedelta

import pytest
from msgspec.structs import replace

import gpujob
from gpujob.api.facts.supervision import as_supervised
from gpujob.api.names import ORDER_ANNOTATION
from gpujob.api.pods.record import PodReason
from gpujob.controller.supervisors import Listener
from gpujob.inpod.supervisor import protocol
from gpujob.lifecycle import Observed
from gpujob.plugins.commands import launcher_calls
from tests.inpod.pods import KEY
from tests.lifecycle.in_place_world import IN_PLACE, SupervisedWorld
from tests.lifecycle.world import START
from tests.plugins.jobs import manifests
from tests.support.specs import short

STAMP = int(START.timestamp())


def log_of(*parts):
    return "".join(f"{p if isinstance(p, str) else protocol.mark(p)}\n" for p in parts)


def test_a_pod_gets_no_credentials_and_no_container():
    plain, supervised = (
        manifests({"pytorch": []}, command=["torchrun", "train.py"], replicas=2, recovery=recovery)
        .draft("worker", 1)
        .spec
        for recovery in (None, {"mode": "InPlace"})
    )
    assert plain.keys() == supervised.keys()
    [before], [after] = plain["containers"], supervised["containers"]
    assert {key for key in after if after[key] != before.get(key)} == {"env", "volumeMounts"}
    assert after["command"][-2:] == ["torchrun", "train.py"]
    assert "serviceAccountToken" not in json.dumps(supervised)


def test_an_order_has_what_depends_on_the_job_and_nothing_else_of_the_users():
    env = [{"name": "TOKEN", "value": "private"}, {"name": "OUT", "value": "/$(GPUJOB_ATTEMPT)"}]
    job = manifests({"pytorch": []}, replicas=2, env=env, **IN_PLACE)
    order = json.loads(job.draft("worker", 1, attempt=3).annotations[ORDER_ANNOTATION])
    wanted = {"GPUJOB_ATTEMPT": "3", "WORLD_SIZE": "2", "OUT": "/$(GPUJOB_ATTEMPT)"}
    assert wanted.items() <= dict(order["env"]).items()
    assert order["files"]["VC_WORKER_NUM"] == "/etc/volcano/VC_WORKER_NUM"
    assert "private" not in json.dumps(order)


@pytest.mark.parametrize("more", [{}, {"setup": "true"}])
def test_the_local_node_finds_the_launcher_behind_the_supervisor(more):
    fields = IN_PLACE | {"command": ["accelerate", "launch", "train.py"]} | more
    [container] = manifests({}, **fields).draft("worker", 0).containers
    assert [call.launcher for call in launcher_calls(container["command"])] == ["accelerate launch"]


def test_preload_alone_is_not_dropped_in_silence():
    with pytest.warns(UserWarning, match="preload: has no effect without mode InPlace"):
        gpujob.job(["python", "train.py"], preload="torch")


def test_an_empty_name_turns_the_standby_off():
    recovery = gpujob.job(["python", "train.py"], restart_in_place=True, preload="").spec.recovery
    assert (recovery.mode, recovery.preload) == ("InPlace", ())


def test_an_ended_container_says_which_attempt_it_last_ran():
    pod = SupervisedWorld(short(**IN_PLACE)).pods["job"]
    words = log_of(
        "ValueError: long ago",
        {"attempt": 1, "started": True},
        "KeyError: this one",
        {"attempt": 1, "exitCode": 1, "time": STAMP},
    )
    failure = PodReason("Error", words, START + timedelta(minutes=1), (1,))
    relabelled = replace(pod, attempt=2, failure=failure)
    read = as_supervised(relabelled, '{"attempt": 2, "step": "Run"}', words)
    assert (read.last_attempt, read.failure.message) == (1, "KeyError: this one\n")
    assert (read.failure.time, read.gave_up) == (START, True)
    killed = replace(pod, failure=replace(failure, exit_codes=(137,)))
    read = as_supervised(killed, '{"attempt": 1, "step": "Run"}', words)
    assert (read.failure.exit_codes, read.gave_up) == ((1,), False)
    assert as_supervised(relabelled, "spoilt", words) == relabelled


class Kubelet:
    """Serves the key, the hub's log in the smallest of chunks, and the other pod's tail."""

    def __init__(self, hub_log, tail):
        self._hub_log, self._tail = hub_log, tail
        self.streams = 0

    async def get(self, *_, **__):
        return {"data": {"key": base64.b64encode(KEY)}}

    async def logs(self, name, *, follow=False, **_):
        if not follow:
            lines = self._tail.splitlines(keepends=True)
            yield "".join(f"2030-01-01T00:00:00Z {line}" for line in lines).encode()
            return
        self.streams += 1
        for byte in self._hub_log.encode():
            yield bytes([byte])
        await asyncio.Event().wait()


async def test_a_hub_of_version_1_is_heard_in_its_log_and_only_with_its_signature():
    world = SupervisedWorld(short(3, **IN_PLACE)).start()
    pods = [replace(pod, order=replace(pod.order, version=1)) for pod in world.pods.values()]

    def report(attempt, pod, key):
        failure = {"uid": pod.uid, "exitCode": 3, "time": STAMP, "reason": "Error"}
        return protocol.signed({"attempt": attempt, "failures": [failure]}, key)

    reports = report(0, pods[0], b"a guess"), report(-1, pods[1], KEY), report(0, pods[2], KEY)
    tail = log_of({"attempt": 0, "started": True}, "KeyError: 1", {"attempt": 0, "exitCode": 3})
    kubelet, woken = Kubelet(log_of("step 1", *reports), tail), asyncio.Event()
    listener = Listener(kubelet, lambda: START, world.job.uid, woken.set)
    await listener.observe(world.job, Observed(pods))
    await woken.wait()
    seen = (await listener.observe(world.job, Observed(pods))).pods
    await asyncio.wait(listener.stop())
    failure = PodReason("Error", "KeyError: 1\n", START, (3,), "job")
    assert ([pod.failure for pod in seen], kubelet.streams) == ([None, None, failure], 1)


@pytest.mark.parametrize(
    ("lines", "has_stepped"),
    [
        (["step 5"], True),
        (["{'loss': '2.5', 'epoch': '0.1'}"], True),
        ([" 10%|#  | 10/100 [00:05<00:45,  2.00it/s]"], True),
        (["  0%|   | 0/100 [00:00<?, ?it/s]"], False),
        (["Loading checkpoint shards: 100%|###| 2/2 [00:05<00:00,  2.50s/it]"], False),
        (["step 5", {"attempt": 1, "started": True}, "Using ~/.cache/torch_extensions"], False),
    ],
)
async def test_only_a_training_step_of_the_stalled_attempt_counts_as_its_step(lines, has_stepped):
    world = SupervisedWorld(short(3, **IN_PLACE)).start()
    pods = [replace(pod, is_busy=False) for pod in world.pods.values()]  # So there is no hub.
    listener = Listener(Kubelet("", log_of(*lines)), lambda: START, world.job.uid, None)
    seen = await listener.observe(world.job, Observed(pods, stalled=True))
    assert seen.has_stepped is has_stepped


async def test_another_controller_finishes_a_restart_with_the_same_pods(stage):
    before = await stage.run_job(short(8, **IN_PLACE), 8)
    stage.proxy.clear()
    with stage.proxy.fail("patch", "pods", times=float("inf"), where=lambda r: "-7" in r.path):
        await stage.edit(request={"id": "1", "action": "RestartJob"})
        await stage.status(attempt=1)
        await stage.stop_controller()
    await stage.start_controller()
    after = await stage.pods(8, attempt=1)
    await stage.status(phase="Pending", inPlace={"gathering": True})
    assert [pod["metadata"]["uid"] for pod in after.values()] == [
        pod["metadata"]["uid"] for pod in before.values()
    ]
    verbs = Counter(request.verb for request in stage.proxy.requests(resource="pods"))
    assert (verbs["create"], verbs["delete"]) == (0, 0)
