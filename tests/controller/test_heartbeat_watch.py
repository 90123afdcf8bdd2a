"""Which side of a broken connection the controller has fenced."""

from types import SimpleNamespace

import pytest

from gpujob.controller.heartbeat_watch import HeartbeatWatch
from gpujob.controller.hub_connection import Reports
from tests.lifecycle.world import START


class Supervisor:
    """A connection to a supervisor that misses these pods, and fences them when it is asked to."""

    def __init__(self, uid, misses, reports, pod_count):
        self.pod = SimpleNamespace(uid=uid, node=uid)
        self.address = SimpleNamespace(pod_count=pod_count)
        self.silent = len(misses or ())
        self._misses, self._reports = misses, reports

    async def ask(self, _seconds, fence=""):
        if fence and self._misses:
            self._reports.fenced |= dict.fromkeys(self._misses, START)
        return self._misses is not None


@pytest.mark.parametrize(
    ("pod_count", "hub_misses", "member_misses", "lost"),
    [
        (2, None, "h", "h"),  # None is a pod that the controller cannot hear.
        (2, "m", None, "m"),
        (2, "m", "h", "m"),
        (2, "", "h", ""),
        (4, "mx", "h", "mx"),
        (4, "mxy", "h", "h"),
        (4, "mxy", None, "mxy"),
    ],
)
async def test_the_side_that_is_not_heard_is_lost_and_otherwise_the_smaller_one(
    pod_count, hub_misses, member_misses, lost
):
    reports = Reports()
    watch = HeartbeatWatch(None, lambda: START, reports, lambda: None)
    watch.hub = Supervisor("h", hub_misses, reports, pod_count)
    watch.member = Supervisor("m", member_misses, reports, pod_count)
    await watch.fence_silent_pods()
    assert reports.fenced.keys() == set(lost)
