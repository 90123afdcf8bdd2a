"""The screens of `profile` and `stacks`, which sample the ranks of a running job."""

from collections.abc import Iterator, Sequence

from rich.text import Text

from gpujob import GpuUse, Profile, Stacks
from gpujob.cli.screens.layout import Width, columns, cut, heading, plain, wrap
from gpujob.sdk.insight import count, summarize_profile, summarize_stacks

_MOST_GPUS = 16


def profile_screen(profile: Profile, width: Width) -> Iterator[Text]:
    summary = summarize_profile(profile)
    yield from wrap(summary.verdict, width, "bold yellow" if profile.slow_ranks else "bold")
    for group in summary.groups:
        yield from (Text(), cut(plain(group.title, "bold"), width))
        rows = [
            [plain(f"  {share:.0%}"), plain(at), plain(activity, "cyan"), plain(source, "dim")]
            for share, at, activity, source in group.lines
        ]
        yield from (cut(line, width) for line in (columns(rows, right=[0]) if rows else ()))
    if profile.gpus:
        yield Text()
        yield from (cut(line, width) for line in _gpus(profile.gpus))
    for note in summary.notes:
        yield Text()
        yield from wrap(note, width, "yellow")


def _gpus(gpus: Sequence[GpuUse]) -> Iterator[Text]:
    """The least used first, since those are the ones to look into."""

    def known(value: int | None, unit: str) -> Text:
        return plain("unknown" if value is None else f"{value:,}{unit}")

    rows = [heading("POD", "GPU", "USE", "MEMORY", "OF", "CLOCK", "MODEL")]
    for gpu in sorted(gpus, key=lambda gpu: gpu.utilization or 0)[:_MOST_GPUS]:
        memory = known(gpu.used_mib, " MiB"), known(gpu.total_mib, " MiB")
        numbers = known(gpu.utilization, "%"), *memory, known(gpu.clock_mhz, " MHz")
        rows.append([plain(gpu.pod), plain(gpu.index), *numbers, plain(gpu.name)])
    yield from columns(rows, right=range(1, 6))
    if rest := len(gpus[_MOST_GPUS:]):
        yield plain(f"and {count(rest, 'busier GPU')}, which -o json lists", "dim")


def stacks_screen(stacks: Stacks, width: Width) -> Iterator[Text]:
    headings, notes = summarize_stacks(stacks)
    for position, group in enumerate(stacks.groups):
        if position:
            yield Text()
        style = "bold yellow" if group.is_odd else "bold"
        yield from wrap(headings[position], width, style)
        # Never wrapped, so that an editor can follow each path.
        yield from (plain(f"  {f}", "" if f == group.at else "dim") for f in group.frames)
    for note in notes:
        yield Text()
        yield from wrap(note, width, "yellow")
