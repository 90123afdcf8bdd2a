"""Every wait that the state machine chooses by itself."""

from dataclasses import dataclass
from datetime import timedelta


@dataclass(frozen=True)
class Timings:
    first_backoff: timedelta = timedelta(seconds=1)
    longest_backoff: timedelta = timedelta(seconds=60)
    quick_failure: timedelta = timedelta(minutes=2)
    """A pod that fails sooner than this after it started may have failed at its start."""
    crash_loop: timedelta = timedelta(seconds=30)
    """A pod that fails sooner than this after it started makes the next restart wait longer."""

    first_cause: timedelta = timedelta(seconds=5)
    """How long a pod that died of a lost connection waits for the real cause to show."""

    cannot_start: timedelta = timedelta(minutes=5)
    """How long a missing image or key may take to appear, before the job fails."""
    pull_on_one_node: timedelta = timedelta(minutes=10)
    """How long one node may fail to pull an image that runs on another."""
    slow_start: timedelta = timedelta(minutes=30)
    """How long a pod that has a node may take to start, for any other reason."""
    injected_containers: timedelta = timedelta(seconds=5)
    """How long containers that a webhook added may run on after the template's own."""
    partly_placed: timedelta = timedelta(seconds=5)
    """How long some pods may run while others cannot be placed, before the event Unknown."""
    supervisors: timedelta = timedelta(seconds=60)
    """How long running pods may take to begin an attempt in place, before they are replaced."""
    connection: timedelta = timedelta(seconds=40)
    """How long running pods may take to reach the hub. DNS may remember a missing name for 30 s."""
    late_connection: timedelta = timedelta(seconds=10)
    """How long a restart waits for a pod that has never reached the hub, before it keeps none."""
    slow_setup: timedelta = timedelta(minutes=5)
    """How long a mended job waits for a pod's `setup`, beyond twice the time of the hub's."""
    without_hub: timedelta = timedelta(seconds=60)
    """How long pods may run on after their hub has succeeded, before another takes over."""

    no_room: timedelta = timedelta(seconds=2)
    """How long an elastic job waits for pods that find no room, before it begins without them."""
    stragglers: timedelta = timedelta(seconds=60)
    """The same for pods that are only slow to start."""
    all_warm: timedelta = timedelta(seconds=3)
    """How long all the pods that a shrunken job lacks must have been warm, before it grows."""
    some_warm: timedelta = timedelta(seconds=20)
    """The same if only some are, so that one stop takes in those that come close together."""
    first_growth: timedelta = timedelta(seconds=10)
    """How long an attempt runs before it is stopped to grow. Each recent growth triples that."""
    latest_growth: timedelta = timedelta(minutes=10)
    growth_memory: timedelta = timedelta(minutes=30)
    failed_spare: timedelta = timedelta(seconds=60)
    """How long a spare that has failed is kept, with its log, before it is replaced."""

    gang_grace: timedelta = timedelta(seconds=3)
    """How long a partly placed gang may keep a senior job waiting."""
    gang_turn: timedelta = timedelta(seconds=20)
    """How long it may keep only junior jobs waiting, the first time."""
    gang_patience: timedelta = timedelta(minutes=10)
    """The same when it keeps no job waiting. An autoscaler needs minutes to add a node."""
    longest_give_back: timedelta = timedelta(seconds=30)

    overdue: timedelta = timedelta(seconds=60)
    """How long past its grace period a pod may be ending, before more is done about it."""
    node_recheck: timedelta = timedelta(seconds=30)

    keep_logs: timedelta = timedelta(milliseconds=900)
    """How long a restart waits for the logs of the pods that it deletes to be saved."""

    batch_successes: timedelta = timedelta(milliseconds=600)
    batch_counts: timedelta = timedelta(seconds=1)

    def after_give_back(self, count: int) -> timedelta:
        """The wait after a gang has given its pods back so often: 2, 4, 8… seconds."""
        return min(self.backoff(count + 2), self.longest_give_back)

    def before_growth(self, recent_growths: int) -> timedelta:
        return min(self.first_growth * int(3**recent_growths), self.latest_growth)

    def backoff(self, quick_failures: int) -> timedelta:
        """The wait after so many quick failures in a row: 0, 1, 2, 4… seconds."""
        if quick_failures < 2:
            return timedelta()
        return min(self.first_backoff * (1 << min(quick_failures - 2, 20)), self.longest_backoff)
