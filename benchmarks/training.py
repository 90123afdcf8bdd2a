"""Watches the training of `goodput_train.py` through the files that it writes."""

import asyncio
import shutil
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from gpujob.kube import PODS, NotFound
from tests.support.stage import GPUJOBS

PYTHON, TORCHRUN = ["python", "goodput_train.py"], ["torchrun", "goodput_train.py"]
START_SECONDS = 200


@contextmanager
def working_folder():
    """A temporary folder that holds the script."""
    with TemporaryDirectory() as folder:
        shutil.copy(Path(__file__).with_name(PYTHON[1]), folder)
        yield Path(folder)


class Step(NamedTuple):
    born: float  # When its process began.
    number: float
    time: float
    helpers_cpu: float
    counted: float  # The seconds of all the steps that its checkpoint holds.


class Training:
    def __init__(self, folder):
        self.folder = folder
        folder.mkdir()
        (folder / "steps").touch()

    def steps(self):
        lines = (self.folder / "steps").read_text().split("\n")[:-1]
        return [Step(*map(float, line.split())) for line in lines]

    async def first_step_born_after(self, moment, patience):
        async with asyncio.timeout(patience):
            while not (later := [step for step in self.steps() if step.born > moment]):
                await asyncio.sleep(0.1)
        return later[0]

    async def recovery(self, patience):
        asked = time.time()
        (self.folder / "kill").touch()
        step = await self.first_step_born_after(asked, patience)
        return step.time - float((self.folder / "killed").read_text())


async def remove_job(client, name):
    """Delete a job, and free its GPUs at once."""
    await client.delete(GPUJOBS, name, namespace="default")
    for pod in (await client.list(PODS, namespace="default")).items:
        with suppress(NotFound):
            await client.delete(PODS, pod["metadata"]["name"], namespace="default", grace_seconds=0)
