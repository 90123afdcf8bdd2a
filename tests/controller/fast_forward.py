"""Moves the time of a controller in this process on, so that no test waits a deadline out."""

import asyncio
import math
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta


class FastForward:
    """Give the controller `now` as its clock and `following` as its `follow`.

    It looks into the controller's queue and informers, which no other test code should.
    """

    def __init__(self):
        self._ahead = timedelta()
        self._controllers = []
        self._histories = []

    def now(self):
        return datetime.now(UTC) + self._ahead

    @contextmanager
    def following(self, served):
        self._controllers = [one.controller for one in served]
        self._histories = [one.history for one in served if one.history]
        try:
            yield
        finally:
            self._controllers = self._histories = []

    def is_idle(self):
        """Whether no job is queued, in a pass, or held until a watch shows its last write."""
        is_busy = any(len(c._queue) or c._queue._holds for c in self._controllers)
        return not is_busy and all(history.is_idle for history in self._histories)

    async def has_seen_everything(self, client, is_held_back):
        """Whether the caches match the API server, but for resources that the test holds back."""
        for informer in (informer for c in self._controllers for informer in c._informers):
            watcher = informer._watcher
            if not is_held_back(watcher.resource.plural):
                listing = await client.list(
                    watcher.resource,
                    namespace=watcher._namespace,
                    label_selector=watcher._label_selector,
                )
                versions = {item["metadata"]["resourceVersion"] for item in listing.items}
                if versions != {record.resource_version for record in informer.store}:
                    return False
        return True

    def next_timer(self):
        """The seconds until some job is due for a pass."""
        return min((left for *_, left in self._timers()), default=math.inf)

    def skip_to_next_timer(self, at_most):
        """Returns the seconds that were skipped."""
        seconds = min(self.next_timer(), at_most)
        self._ahead += timedelta(seconds=seconds)
        for queue, key, left in self._timers():
            if left > seconds:
                queue.add_after(key, left - seconds)
            else:
                queue._cancel_timer(key)
                queue.add(key)
        return seconds

    def _timers(self):
        now = asyncio.get_running_loop().time()
        return [
            (controller._queue, key, max(0, timer.when() - now))
            for controller in self._controllers
            for key, timer in controller._queue._timers.items()
        ]
