"""Where a job's ranks are in their Python code, which stand out, and which wait at a breakpoint."""

from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta
from typing import Annotated, NamedTuple

import msgspec
from msgspec import Meta
from msgspec.structs import replace

from gpujob.api.model import Model, doc
from gpujob.api.units import format_indexes
from gpujob.inpod.supervisor.protocol import stacks_in

_MOST_NAMED = 32
_LONGEST_NAME = 256
_Number = Annotated[int, Meta(ge=0, le=2**31 - 1)]


class Frame(Model, frozen=True):
    file: Annotated[str, doc("The file's path in the container.")]
    line: Annotated[int, doc("The line's number.")]
    function: Annotated[str, doc("The function's name.")]

    def __str__(self) -> str:
        return f"{self.file}:{self.line} in {self.function}"


class Hang(Model, frozen=True):
    ranks: Annotated[
        str, doc("The ranks that stand out, as ranges such as 1,4-6. Empty if all are alike.")
    ] = ""
    at: Annotated[
        Frame | None, doc("Their innermost line outside libraries. Absent if they did not answer.")
    ] = None
    waiting: Annotated[int, doc("How many other ranks are in a collective.")] = 0


class RankStack(Model, frozen=True):
    """One process, as `inpod.supervisor.ranks` describes it."""

    digest: int
    joined: bool
    in_collective: bool
    rank: _Number | None = None
    at: Frame | None = None
    frames: tuple[Frame, ...] = ()
    steps: int = 0
    """How many optimizer steps it has made."""


class StallRequest(Model, frozen=True):
    """Asks a silent pod whether its ranks have advanced within so many seconds."""

    id: int
    timeout: float


class StallAnswer(Model, frozen=True):
    """The line that `inpod.supervisor.stalls` logs in reply."""

    stacks: StallRequest | int
    """The request that it answers. Earlier releases asked with a number."""
    ranks: tuple[RankStack, ...]
    """The ranks' stacks. Empty if the ranks have advanced."""
    idle: Annotated[float, Meta(ge=0)] | None = None
    """Seconds since the ranks last advanced. The supervisors of earlier releases cannot tell."""

    @staticmethod
    def read(line: str) -> "StallAnswer | None":
        try:
            return msgspec.json.decode(stacks_in(line), type=StallAnswer)
        except (msgspec.DecodeError, RecursionError):
            return None

    def idle_for(self, timeout: timedelta) -> timedelta:
        """How long the ranks have not advanced, up to the timeout."""
        if self.idle is None or self.idle >= timeout.total_seconds():
            return timeout
        return timedelta(seconds=self.idle)


class PodStacks(NamedTuple):
    pod: str
    number: int
    """The pod's own rank, for a process that knows of none."""
    stacks: Sequence[RankStack]


class StackGroup(Model, frozen=True):
    """Ranks whose stacks are equal."""

    ranks: tuple[int, ...]
    pods: tuple[str, ...]
    """The pod of each rank."""
    frames: tuple[Frame, ...]
    """The innermost is last. Empty if the ranks did not answer."""
    at: Frame | None
    """The innermost frame outside libraries."""
    in_collective: bool
    is_odd: bool


def fold(pods: Iterable[PodStacks]) -> list[StackGroup]:
    """Group equal stacks, with the odd one first.

    That is one outside the collective that others are in, or else the rarest.
    """
    alike: dict[int, list[tuple[int, str, RankStack]]] = {}
    for pod, number, stacks in pods:
        for stack in stacks:
            rank = number if stack.rank is None else stack.rank
            alike.setdefault(stack.digest, []).append((rank, pod, stack))
    ranked = []
    for members in alike.values():
        ranks, names, (stack, *_) = zip(*sorted(members, key=lambda m: m[:2]), strict=True)
        group = StackGroup(ranks, names, stack.frames, stack.at, stack.in_collective, is_odd=False)
        # Beside a process group, a process that is in none is no peer: TensorBoard, say.
        ranked.append(((not stack.joined, stack.in_collective, len(ranks)), group))
    ranked.sort(key=lambda pair: (pair[0], pair[1].ranks))
    groups = [group for _, group in ranked]
    peers = [key for key, _ in ranked if key[0] == ranked[0][0][0]]
    if peers and peers[0] != peers[-1]:
        groups[0] = replace(groups[0], is_odd=True)
    return groups


def find_hang(groups: Sequence[StackGroup]) -> Hang | None:
    """Which ranks hold the job up, and where. None if they are in several places, all as likely."""
    if not groups or not (groups[0].is_odd or (len(groups) == 1 and groups[0].at)):
        return None
    first, *others = groups
    return Hang(
        ranks=format_indexes(set(first.ranks[:_MOST_NAMED])) if first.is_odd else "",
        at=first.at and _fit_for_status(first.at),
        waiting=sum(len(group.ranks) for group in others if group.in_collective),
    )


def name_ranks(ranges: str) -> str:
    return f"rank {ranges}" if ranges.isdecimal() else f"ranks {ranges}"


def _fit_for_status(frame: Frame) -> Frame:
    """Cut a frame to size. It was read from a log, where a program can write anything."""
    line = min(max(frame.line, 0), 2**31 - 1)
    return Frame(frame.file[-_LONGEST_NAME:], line, frame.function[:_LONGEST_NAME])


class Breakpoint(Model, frozen=True):
    """Where one process of a job waits for `attach`."""

    rank: int
    """The process's own, as `stacks` counts them. A DataLoader's worker has its parent's."""
    at: Frame
    pod: str
    task: str
    pid: int
    until: datetime | None = None
    """When it goes on by itself. None while someone has its prompt."""
    attached: bool = False
    on_terminal: bool = False
    """Whether its prompt is on the command's own terminal, as under `run -it`."""
