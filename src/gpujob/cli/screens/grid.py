"""Ranks as a grid, in groups of eight. In a large job one cell stands for several."""

from collections import Counter
from collections.abc import Iterator, Sequence

from rich.text import Text

from gpujob.cli.screens.layout import GAP, cut, padded, plain
from gpujob.sdk.insight import RankState, TaskRanks

# Each state has a shape of its own, so that the grid can be read without colour.
_GLYPHS = {
    RankState.FIRST_CAUSE: ("✗", "bold reverse red"),
    RankState.FAILED: ("x", "red"),
    RankState.STUCK: ("!", "bold yellow"),
    RankState.WAITING: ("○", "yellow"),
    RankState.STARTING: ("◐", "yellow"),
    RankState.ABSENT: ("·", "dim"),
    RankState.UNKNOWN: ("?", "dim"),
    RankState.STOPPED: ("-", "dim"),
    RankState.RUNNING: ("●", "cyan"),
    RankState.SUCCEEDED: ("✓", "green"),
}
_URGENCY = {state: position for position, state in enumerate(RankState)}
_GROUP = 8
_MOST_CELLS = 512
_LONGEST_NAME = 16


def rank_grid(tasks: Sequence[TaskRanks], width: int) -> Iterator[Text]:
    if not (tasks := [task for task in tasks if task.replicas]):
        return
    names = [cut(plain(task.task), _LONGEST_NAME) for task in tasks]
    digits = len(str(max(task.replicas for task in tasks) - 1))
    margin = max(name.cell_len for name in names) + GAP
    # Powers of two, so that a row starts where a node or a rack is likely to.
    groups = _power_of_two_up_to((width - margin - digits - 1) // (_GROUP + 1))
    counts: Counter[RankState] = Counter()
    for name, task in zip(names, tasks, strict=True):
        states = task.states()
        counts.update(states)
        per_cell = _power_of_two_up_to(2 * ((task.replicas - 1) // _MOST_CELLS))
        cells = [
            min(states[first : first + per_cell], key=_URGENCY.__getitem__)
            for first in range(0, len(states), per_cell)
        ]
        for first in range(0, len(cells), groups * _GROUP):
            label = padded(Text() if first else name, margin)
            index = plain(f"{first * per_cell:{digits}} ", "dim")
            yield Text.assemble(label, index, _row(cells[first : first + groups * _GROUP]))
        if per_cell > 1:
            yield plain(f"{'':{margin}}A cell shows the worst of {per_cell} ranks.", "dim")
    yield from _legend(tasks, counts, width)


def _power_of_two_up_to(number: int) -> int:
    return 1 << max(number.bit_length() - 1, 0) if number > 0 else 1


def _row(cells: Sequence[RankState]) -> Text:
    row = Text()
    for position, state in enumerate(cells):
        if position % _GROUP == 0:
            row.append(" ")
        row.append(*_GLYPHS[state])
    return row


def _legend(tasks: Sequence[TaskRanks], counts: Counter[RankState], width: int) -> Iterator[Text]:
    """Names the ranks in every state but the commonest."""
    [(commonest, _)] = counts.most_common(1)
    digits = len(f"{max(counts.values()):,}")
    for state in sorted(counts, key=_URGENCY.__getitem__):
        line = Text.assemble(_GLYPHS[state], f" {counts[state]:{digits},} {state}")
        if len(counts) > 1 and (state is not commonest or state is RankState.FIRST_CAUSE):
            which = (
                f"{task.task} {task.indexes[state]}" if len(tasks) > 1 else task.indexes[state]
                for task in tasks
                if state in task.indexes
            )
            line.append_text(plain(f": {'; '.join(which)}"))
        yield cut(line, width)
