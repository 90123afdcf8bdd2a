"""What hang detection asks of the logs API. tests/e2e and tests/kubelet have real logs."""

from datetime import timedelta

import pytest
from msgspec.structs import replace

from gpujob.api.pods.record import PodReason
from gpujob.controller.log_probes import FailureLogs, SilenceProbe
from gpujob.kube import Unreachable
from tests.lifecycle.world import World
from tests.support.specs import short, task

MINUTE = timedelta(minutes=1)


class Logs:
    """The time of each pod's last line, or else the reply or the error."""

    def __init__(self):
        self.last_line, self.asked = {}, []

    async def logs(self, name, **_):
        self.asked.append(name)
        if isinstance(time := self.last_line.get(name), Exception):
            raise time
        if isinstance(time, bytes):
            yield time
        elif time:
            yield f"{time:%Y-%m-%dT%H:%M:%S}.123456789Z step 1\n".encode()


@pytest.fixture
def look():
    world, probe = World(short(64, stallTimeout="10m")).start(), SilenceProbe()
    pods = [replace(pod, running_since=world.now) for pod in world.pods.values()]

    async def look(minutes, logs):
        await probe.look(logs, world.job, pods, world.now + minutes * MINUTE)
        return probe.is_silent

    look.start = world.now
    return look


async def test_a_job_that_logs_costs_one_request_a_period(look):
    logs = Logs()
    for minute in range(61):
        logs.last_line["job-worker-0"] = look.start + minute * MINUTE - timedelta(seconds=1)
        assert not await look(minute, logs)
    assert logs.asked == ["job-worker-0"] * 6


async def test_the_pod_that_speaks_is_asked_first_next_time(look):
    logs = Logs()
    logs.last_line["job-worker-40"] = look.start + 9 * MINUTE
    assert not await look(10, logs)
    logs.asked, logs.last_line["job-worker-40"] = [], look.start + 19 * MINUTE
    assert not await look(20, logs)
    assert logs.asked == ["job-worker-40"]


async def test_silence_is_measured_from_the_last_line(look):
    logs = Logs()
    logs.last_line["job-worker-7"] = look.start + 3 * MINUTE
    assert [await look(minute, logs) for minute in (10, 12, 14)] == [False, False, True]


async def test_a_job_that_has_yet_to_speak_gets_twice_as_long(look):
    assert [await look(minute, Logs()) for minute in (10, 19, 20)] == [False, False, True]


async def test_a_pod_that_cannot_be_heard_is_not_silent(look):
    logs = Logs()
    logs.last_line["job-worker-3"] = Unreachable("its kubelet is down")
    assert not await look(60, logs)


async def test_a_kubelets_complaint_in_place_of_a_log_is_not_silence(look):
    logs = Logs()
    logs.last_line["job-worker-0"] = b"unable to retrieve container logs for containerd://1f"
    assert not any([await look(minute, logs) for minute in range(10, 60)])


async def test_a_rotated_log_must_stay_empty_for_a_whole_timeout(look):
    logs = Logs()
    logs.last_line["job-worker-0"] = look.start + 289 * MINUTE
    assert not await look(290, logs)
    logs.last_line = {"job-worker-1": look.start}
    assert [await look(minute, logs) for minute in (300, 305, 309, 310)] == [False] * 3 + [True]


async def test_a_new_controller_takes_no_empty_log_for_an_old_silence(look):
    logs = Logs()
    logs.last_line["job-worker-1"] = look.start
    assert [await look(minute, logs) for minute in (300, 305, 309, 310)] == [False] * 3 + [True]


async def test_two_rotations_are_not_one_silence(look):
    logs = Logs()
    for minute in range(300, 340):
        rotated = minute % 10 == 0
        logs.last_line["job-worker-0"] = None if rotated else look.start + minute * MINUTE
        assert not await look(minute, logs)


FRAME = "frame #6: clone + 0x44 (0x7fd2c178ba04 in /usr/lib/libc.so.6)\n"
LOG = b"2030-01-01T00:00:00.1Z one\n2030-01-01T00:00:00.2Z two\n"


@pytest.mark.parametrize(
    ("code", "message", "policy", "reply", "tails"),
    [
        (134, "Aborted\n", None, LOG, ["one\ntwo\n"]),
        # An abort can end a container's process 1 so, and its C++ stacks fill the message.
        (139, FRAME * 40, None, LOG, ["one\ntwo\n"]),
        (1, "subprocess.CalledProcessError: Command", None, LOG, ["one\ntwo\n"]),
        (134, FRAME, None, b"unable to retrieve container logs", [""]),
        (1, "ValueError: NaN\n", None, LOG, []),
        (134, "", None, LOG, []),
        (134, "my own words", "File", LOG, []),
    ],
)
async def test_more_of_a_failed_pods_log_is_read_only_if_its_message_may_lack_the_cause(
    code, message, policy, reply, tails
):
    worker = task("worker", 2)
    if policy:
        worker["template"]["spec"]["containers"][0]["terminationMessagePolicy"] = policy
    world, logs, fetched = World({"tasks": [worker]}).start(), Logs(), FailureLogs()
    pod = next(iter(world.pods.values()))
    pod = replace(pod, failure=PodReason("Error", message, world.now, (code,), "main"))
    logs.last_line[pod.name] = reply
    await fetched.fetch(logs, world.job, [pod])
    assert list(fetched.tails.values()) == tails
