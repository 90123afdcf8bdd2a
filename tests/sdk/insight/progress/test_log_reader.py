"""A log that is read as it grows gives the numbers that it gives when read whole."""

import random
from datetime import UTC, datetime, timedelta

from gpujob.sdk.insight.progress.log_reader import LogReader, read_whole
from gpujob.sdk.insight.progress.tracker import Tracker
from gpujob.sdk.logs.attempts import Attempts
from gpujob.sdk.logs.lines import Source
from gpujob.sdk.logs.pods import ContainerState, LoggingContainer

START = datetime(2030, 1, 1, tzinfo=UTC)
RUNNING = LoggingContainer("job", Source("job", "job", "worker", 0, 0, 0), ContainerState(0, False))
ATTEMPTS = Attempts(None, RUNNING.source, is_supervised=False)


class GrowingLog:
    """Serves the first `size` characters of its lines, from a whole second on, as a node does."""

    def __init__(self, lines):
        self.lines, self.size = lines, 0

    def served(self, since=None):
        found, room = [], self.size
        for time, text in self.lines:
            if room > 0 and (not since or time >= since):
                found.append(f"{time.isoformat(timespec='microseconds')} {text[:room]}")
            room -= len(text)
        return "".join(found).encode()

    async def logs(self, *_, since_time, **__):
        yield self.served(since_time)


def training(rng):
    time = START
    for step in range(1, 30):
        time += timedelta(seconds=rng.choice([0, 0.3, 2]))
        bars = (f"\r 1%|█| {step}/99 [00:01<00:09, 1it/s, acc={rng.random():.3f}]" for _ in "ab")
        yield time, rng.choice([f"step {step} loss={rng.random():.4f}", "".join(bars)]) + "\n"


async def test_however_the_log_is_cut_each_read_agrees_with_a_whole_one(seeds):
    for seed in seeds(40):
        rng = random.Random(seed)
        log, reader = GrowingLog(list(training(rng))), LogReader(Tracker(), ATTEMPTS, None)
        while log.size < sum(len(text) for _, text in log.lines):
            log.size += rng.randrange(120)
            grown, whole = await reader.catch_up(log, "default", RUNNING), Tracker()
            read_whole(whole, ATTEMPTS, log.served())
            assert grown.position.step == whole.position.step, seed
            assert grown.curves() == whole.curves(), seed
        assert grown.curves().keys() == {"loss", "acc"}
