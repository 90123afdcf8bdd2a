"""What hang detection asks of the logs API. tests/e2e and tests/node have real logs."""

from datetime import timedelta

import pytest
from msgspec.structs import replace

from gpujob.controller.log_probes import SilenceProbe
from gpujob.kube import Unreachable
from tests.lifecycle.world import World
from tests.support.specs import short

MINUTE = timedelta(minutes=1)


class Logs:
    """The time of each pod's last line."""

    def __init__(self):
        self.last_line, self.asked = {}, []

    async def logs(self, name, **_):
        self.asked.append(name)
        if isinstance(time := self.last_line.get(name), Exception):
            raise time
        if time:
            yield f"{time:%Y-%m-%dT%H:%M:%S}.123456789Z step 1\n".encode()


@pytest.fixture
def look():
    world, probe = World(short(64, stallTimeout="10m")).start(), SilenceProbe()
    pods = [replace(pod, running_since=world.now) for pod in world.pods.values()]

    async def look(minutes, logs):
        await probe.look(logs, world.job, pods, world.now + minutes * MINUTE)
        return probe.stalled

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
