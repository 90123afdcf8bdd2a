"""The screen of `top`: GPUs, nodes and jobs, cut to fit the window."""

import sys
from collections import Counter
from collections.abc import Iterator, Sequence

from rich.text import Text

from gpujob import Phase
from gpujob.cli.screens.jobs import job_table
from gpujob.cli.screens.layout import GAP, Width, columns, cut, heading, padded, plain
from gpujob.sdk import phase_name
from gpujob.sdk.insight import NodeUse, Overview, Summary, count, some

_TOTAL_BAR = 24
_NODE_BAR = 8
_WIDEST_USE = len("  ████████  8/8!  ")


def top_screen(
    overview: Overview, width: Width, height: int | None, *, namespaces: bool
) -> Iterator[Text]:
    """Totals, nodes and jobs. With no `height`, it shows every node and unfinished job."""
    head = [_gpus(overview.nodes), _phases(overview.jobs)]
    if avoided := [node.name for node in overview.avoided_nodes]:
        words = f"All jobs avoid {some(avoided)}, where several failed. See `gpujob doctor`."
        head.append(plain(words, "yellow"))
    head += [plain(caveat, "yellow") for caveat in overview.caveats]
    jobs = sorted(overview.jobs, key=lambda job: job.prominence)
    if height is None:
        jobs = [job for job in jobs if not (job.phase and job.phase.is_final)]
    room = sys.maxsize if height is None else height - len(head)
    # Each table has a blank line and a heading. Nodes get half, or what the jobs leave.
    nodes = list(_nodes(overview.nodes, width, max(room // 2, room - len(jobs) - 2) - 2))
    lines = [*head, *nodes]
    if jobs:
        most = max(room - len(nodes) - 2, 1)
        shown = jobs if len(jobs) <= most else jobs[: most - 1]
        lines += [
            Text(),
            *job_table(shown, overview.time, width, namespaces=namespaces, tall=height is None),
        ]
        if hidden := len(jobs) - len(shown):
            lines.append(plain(f"and {count(hidden, 'more job')}", "dim"))
    return (cut(line, width) for line in lines[:height])


def _gpus(nodes: Sequence[NodeUse]) -> Text:
    label = plain("GPUs  ", "bold")
    used = sum(node.used for node in nodes)
    if not (total := sum(node.gpus or 0 for node in nodes)):
        return Text.assemble(label, f"{used:,} in use" if used else "none")
    free = sum(node.free for node in nodes)
    down = f", {total - used - free:,} out of service" if total > used + free else ""
    bar = _bar(used, total, _TOTAL_BAR)
    return Text.assemble(label, bar, f"  {used:,} of {total:,} in use, {free:,} free{down}")


def _phases(jobs: Sequence[Summary]) -> Text:
    order = [*Phase, None]
    ordered = sorted(jobs, key=lambda job: order.index(job.phase))
    counts = Counter(phase_name(j.phase, j.suspended) if j.phase else "unanswered" for j in ordered)
    parts = [f"{number:,} {name.lower()}" for name, number in counts.items()]
    wanted = sum(job.gpus for job in jobs if job.phase is Phase.PENDING)
    queue = f"; {count(wanted, 'GPU')} waited for" if wanted else ""
    return Text.assemble(plain("Jobs  ", "bold"), (", ".join(parts) or "none") + queue)


def _bar(used: int, total: int, cells: int) -> Text:
    """A bar for a share, which looks full or empty only if it really is."""
    full = round(cells * min(used / total, 1))
    full = min(max(full, used > 0), cells - (used < total))
    return Text.assemble(("█" * full, "cyan"), ("░" * (cells - full), "dim"))


def _node_cells(node: NodeUse) -> list[Text]:
    gpus = node.gpus or node.used
    bar = _bar(node.used, gpus, min(gpus, _NODE_BAR))
    share = f"{node.used}/{'?' if node.gpus is None else node.gpus}"
    if node.trouble:
        bar.stylize("red")
    return [plain(node.name), bar, plain(f"{share}!", "red") if node.trouble else plain(share)]


def _nodes(nodes: Sequence[NodeUse], width: Width, rows: int) -> Iterator[Text]:
    if not nodes or rows < 1:
        return
    yield Text()
    if len(nodes) > rows:
        yield from _many_nodes(nodes, width or 0, rows + 1)
        return
    table = [heading("NODE", "GPUS", "USED", "HELD BY")]
    for node in nodes:
        holders = ", ".join(f"{name} ({gpus})" for name, gpus in node.holders.items())
        trouble = plain(f"{node.trouble}  " if node.trouble else "", "red")
        table.append([*_node_cells(node), Text.assemble(trouble, plain(holders))])
    for line in columns(table):
        line.rstrip()
        yield line


def _many_nodes(nodes: Sequence[NodeUse], width: int, rows: int) -> Iterator[Text]:
    """Nodes in several columns, without holders. The full ones are left out first."""
    size = max(len(node.name) for node in nodes) + _WIDEST_USE
    across = max((width + GAP) // size, 1)
    shown = list(nodes)
    if len(nodes) > across * rows:
        shown = sorted(nodes, key=lambda n: (not n.trouble, -n.free))[: across * (rows - 1)]
    cells = columns([_node_cells(node) for node in shown])
    down = -(-len(cells) // across)
    for row in range(down):
        line = Text().join(padded(cell, size) for cell in cells[row::down])
        line.rstrip()
        yield line
    if hidden := len(nodes) - len(shown):
        free = sum(node.free for node in nodes) - sum(node.free for node in shown)
        yield plain(f"and {count(hidden, 'more node')}, with {count(free, 'free GPU')}", "dim")
