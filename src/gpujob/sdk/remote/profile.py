"""Where each rank's time goes, and which ranks hold the others up."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean, median_high, median_low

from msgspec.structs import replace

from gpujob.api.model import Model
from gpujob.api.reasons.stacks import Frame
from gpujob.api.types.resource import GpuJob
from gpujob.kube import Client
from gpujob.sdk.errors import JobError
from gpujob.sdk.remote.hooked_pods import NO_PROCESS, ask_each_pod, source_of

_LONGEST_SECONDS = 600
# How much more of the time the others must wait. A rank that is a tenth slower costs them 9%.
_SLOW = 0.08

_PROGRAM = """\
import sys, types
for name, source in {modules!r}:
    module = sys.modules[name] = types.ModuleType(name)
    exec(source, vars(module))
module.main({seconds!r})
"""


class ProfileLine(Model, frozen=True, omit_defaults=False):
    at: Frame | None
    """The innermost frame outside libraries. None if the rank did not answer."""
    share: float
    """Of the rank's time, from 0 to 1."""
    activity: str = ""
    """`waiting`, `loading data`, `forward`, `backward`, `optimizer`, `saving` or nothing known."""
    source: str = ""


class RankProfile(Model, frozen=True, omit_defaults=False):
    rank: int
    pod: str
    node: str
    waiting: float
    """The share of its time in which it waits for other ranks, or with CUDA for its GPU."""
    lines: tuple[ProfileLine, ...]
    """The longest first."""
    steps: int | None = None
    """How many optimizer steps it made meanwhile."""
    sampled: bool = True
    """False if it stayed in one call throughout. `lines` then has that one."""
    slow_at: ProfileLine | None = None
    """Of a slow rank: the line at which it spends the most time beyond its peers'."""


class GpuUse(Model, frozen=True, omit_defaults=False):
    """Means over the profile. What nvidia-smi does not say is None."""

    index: int
    name: str
    utilization: int | None
    """In percent."""
    used_mib: int | None
    total_mib: int | None
    clock_mhz: int | None
    pod: str = ""


class Profile(Model, frozen=True, omit_defaults=False):
    seconds: float
    slow_ranks: tuple[int, ...]
    """Those that the others wait for, the slowest first."""
    ranks: tuple[RankProfile, ...]
    """The slow ones first."""
    gpus: tuple[GpuUse, ...]
    missing: dict[str, str]
    """For each pod that gave no profile, by task and index, why not."""


class Samples(Model, frozen=True):
    """One process, as `inpod.profiling` describes it."""

    joined: bool
    waits: tuple[float, ...]
    """The share of waiting, in each of a few windows of time."""
    lines: tuple[ProfileLine, ...]
    rank: int | None = None
    steps: int | None = None
    sampled: bool = True

    def wait_in(self, window: int) -> float:
        return self.waits[min(window, len(self.waits) - 1)]


class _Answer(Model, frozen=True):
    ranks: tuple[Samples, ...]
    gpus: tuple[GpuUse, ...]


async def read_profile(client: Client, stored: GpuJob, seconds: float) -> Profile:
    if not 0.1 <= seconds <= _LONGEST_SECONDS:
        raise JobError(f"a profile takes from 0.1 to {_LONGEST_SECONDS} seconds, not {seconds:g}")
    names = "gpujob.inpod.supervisor.ranks", "gpujob.inpod.profiling"
    program = _PROGRAM.format(modules=[(n, source_of(n)) for n in names], seconds=seconds)
    answers, missing = await ask_each_pod(client, stored, program, _Answer, seconds)
    missing |= {str(pod): NO_PROCESS for pod, answer in answers if not answer.ranks}
    found = [(pod, samples) for pod, answer in answers for samples in answer.ranks]
    if not found:
        why = next(iter(missing.values()), "it has no pods")
        raise JobError(f"{stored.name} cannot be profiled: {why}")
    slow = find_slow([samples for _, samples in found])
    ranks = [
        RankProfile(
            pod.pod_rank if each.rank is None else each.rank,
            *(pod.pod, pod.node, fmean(each.waits), each.lines, each.steps, each.sampled),
            slow_at=slow.get(place),
        )
        for place, (pod, each) in enumerate(found)
    ]
    ranks.sort(key=lambda rank: (rank.waiting if rank.slow_at else 2, rank.rank))
    gpus = tuple(replace(gpu, pod=pod.pod) for pod, answer in answers for gpu in answer.gpus)
    slow_ranks = tuple(rank.rank for rank in ranks if rank.slow_at)
    return Profile(seconds, slow_ranks, tuple(ranks), gpus, missing)


def find_slow(found: Sequence[Samples]) -> dict[int, ProfileLine]:
    """The places in `found` of the ranks that the others wait for, each with its line.

    Such a rank waits less than most, and does so window after window: one hiccup is no alarm.
    """
    # Beside a process group, a process that is in none is no peer: TensorBoard, say.
    peers = {n: s for n, s in enumerate(found) if s.joined} or dict(enumerate(found))
    windows = range(max(len(samples.waits) for samples in found))
    usual = [median_high(s.wait_in(window) for s in peers.values()) for window in windows]
    work = [_work(samples) for samples in peers.values()]
    slow = {}
    for place, samples in peers.items():
        leads = [usual[window] - samples.wait_in(window) for window in windows]
        # A window in which nobody waits, as inside one long step, says nothing either way.
        against = sum(usual[w] > _SLOW / 2 and leads[w] < _SLOW / 2 for w in windows)
        in_favour = sum(lead >= _SLOW / 2 for lead in leads)
        is_steady = against <= 1 and in_favour >= min(2, len(windows))
        own = [line for line in samples.lines if line.activity != "waiting"]
        if fmean(leads) >= _SLOW and is_steady and own:
            slow[place] = max(own, key=lambda x: x.share - median_low(w[x.at] for w in work))
    return slow


def _work(samples: Samples) -> defaultdict[Frame | None, float]:
    shares: defaultdict[Frame | None, float] = defaultdict(float)
    for line in samples.lines:
        shares[line.at] += line.share * (line.activity != "waiting")
    return shares
