"""How many logs the controller reads at once."""

import asyncio

from gpujob.controller import log_turns
from gpujob.controller.log_turns import LogTurns
from tests.support.stage import eventually


class Readings:
    """Each goes on until it is cancelled."""

    def __init__(self):
        self.turns, self.tasks, self.begun = LogTurns(), [], []

    async def start(self, count, *, is_urgent=False):
        async def read(number):
            async with self.turns.take(is_urgent=is_urgent):
                self.begun.append(number)
                await asyncio.Event().wait()

        for _ in range(count):
            self.tasks.append(asyncio.create_task(read(len(self.tasks))))
        await asyncio.sleep(0)

    async def end(self, numbers):
        for number in numbers:
            self.tasks[number].cancel()
        await asyncio.wait([self.tasks[number] for number in numbers])


async def test_readings_take_turns_unless_they_are_urgent(monkeypatch):
    monkeypatch.setattr(log_turns, "_TURN_SECONDS", 3600)
    readings = Readings()
    await readings.start(7)
    await readings.start(1, is_urgent=True)
    assert readings.begun == [0, 1, 2, 3, 7]
    await readings.end([4, 7])  # Neither had a turn to pass on.
    await readings.end([0])
    assert readings.begun == [0, 1, 2, 3, 7, 5]
    await readings.end(range(8))


async def test_a_stuck_reading_passes_its_turn_on_once(monkeypatch):
    monkeypatch.setattr(log_turns, "_TURN_SECONDS", 0)
    readings = Readings()
    await readings.start(5)
    await eventually(lambda: asyncio.sleep(0, 4 in readings.begun))
    await readings.end(range(5))
    monkeypatch.setattr(log_turns, "_TURN_SECONDS", 3600)
    await readings.start(5)
    assert readings.begun == list(range(9))
    await readings.end(range(10))
