"""A job's ranks as a grid, each with its node."""

from collections.abc import AsyncGenerator
from typing import NamedTuple

from gpujob import GpuJob
from gpujob.sdk import parse_indexes
from gpujob.sdk.insight import RankState, TaskRanks, summary_of
from gpujob.ui.address import WebAddress
from gpujob.ui.rendering import render
from gpujob.ui.site import Site

_IN_A_ROW = 32
_MOST_CELLS = 4096
# Each state has a sign of its own. The usual one has none, so that the others stand out.
_SIGNS = {
    RankState.FIRST_CAUSE: "★",
    RankState.FAILED: "✕",
    RankState.STUCK: "!",
    RankState.WAITING: "○",
    RankState.STARTING: "◐",
    RankState.ABSENT: "·",
    RankState.UNKNOWN: "?",
    RankState.STOPPED: "▪",
    RankState.RUNNING: "",
    RankState.SUCCEEDED: "✓",
}


class Cell(NamedTuple):
    number: int
    state: RankState
    node: str


class Grid(NamedTuple):
    task: TaskRanks
    rows: list[list[Cell]]
    by_state: dict[RankState, list[Cell]]
    usual: RankState
    is_cut: bool
    """Whether the rows that have only the usual state are left out."""


async def grid(site: Site, _: WebAddress, job: GpuJob) -> AsyncGenerator[str]:
    shown = None
    async for version in site.versions(job, 0.5):
        if (tasks := (await site.view.describe(version, read_log=False)).ranks) != shown:
            shown, grids = tasks, [grid_of(task) for task in tasks if task.replicas]
            yield render("ranks", row=summary_of(job), grids=grids, signs=_SIGNS)


def nodes_of(task: TaskRanks) -> dict[int, str]:
    return {index: node for node, text in task.nodes.items() for index in parse_indexes(text)}


def grid_of(task: TaskRanks) -> Grid:
    nodes = nodes_of(task)
    cells = [Cell(n, state, nodes.get(n, "")) for n, state in enumerate(task.states())]
    by_state = {state: [cell for cell in cells if cell.state is state] for state in task.indexes}
    usual = max(by_state, key=lambda state: len(by_state[state]))
    rows = [cells[start : start + _IN_A_ROW] for start in range(0, len(cells), _IN_A_ROW)]
    if is_cut := len(cells) > _MOST_CELLS:
        odd = [row for row in rows if any(cell.state is not usual for cell in row)]
        rows = odd[: _MOST_CELLS // _IN_A_ROW]
    return Grid(task, rows, by_state, usual, is_cut)
