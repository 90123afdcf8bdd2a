"""Real processes for tests of real schedulers. Each runs until the test tells it how to exit."""

from contextlib import asynccontextmanager

from gpujob.kube import PODS
from tests.gang.stand_ins import gone
from tests.support.specs import short
from tests.support.stage import GPUJOBS, eventually, open_stage

_SCRIPT = """
me="$0/$GPUJOB_NAME.$GPUJOB_ATTEMPT.$GPUJOB_INDEX"
trap 'exit 143' TERM
touch "$me.started"
until [ -s "$me.exit" ]; do sleep 0.2; done
exit "$(cat "$me.exit")"
""".replace("$", "$$")


class Ranks:
    def __init__(self, stage, folder):
        self._stage, self._folder = stage, folder
        folder.mkdir()

    def spec(self, replicas, **fields):
        """A job with one GPU in each pod."""
        return short(replicas, 1, command=["sh", "-c", _SCRIPT, str(self._folder)], **fields)

    async def started(self, count, job="job", attempt=0):
        """Wait until so many ranks of that attempt run, and return the pods' UIDs by name."""

        async def all_there():
            return len(list(self._folder.glob(f"{job}.{attempt}.*.started"))) == count

        all_there.__doc__ = f"{count} ranks of {job} in attempt {attempt}"
        await eventually(all_there, seconds=120)
        await self._stage.status(job, phase="Running", attempt=attempt)
        pods = await self._stage.all(PODS)
        return {n: pod["metadata"]["uid"] for n, pod in pods.items() if n.startswith(f"{job}-")}

    def exit(self, code, *indexes, job="job", attempt=0):
        for index in indexes:
            (self._folder / f"{job}.{attempt}.{index}.exit").write_text(str(code))


@asynccontextmanager
async def stage_with_ranks(cluster, folder):
    """A namespace of a local cluster, whose GPUs are free again at the end."""
    async with open_stage(cluster, cluster.create_namespace(), folder) as stage:
        stage.ranks = Ranks(stage, cluster.workdir / stage.namespace)
        yield stage
        for job in await stage.all(GPUJOBS):
            await stage.delete(GPUJOBS, job)
        await gone(stage, PODS)
