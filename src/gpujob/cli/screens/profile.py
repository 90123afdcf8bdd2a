"""The screen of `profile`: the slow ranks, the lines that take the time, and the GPUs."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import median

from rich.text import Text

from gpujob import GpuUse, Profile, RankProfile
from gpujob.cli.screens.layout import Width, columns, cut, heading, plain, wrap
from gpujob.sdk import format_indexes
from gpujob.sdk.insight import count, some

_MOST_SLOW = 4
_MOST_LINES = 6
_MOST_GPUS = 16
_FEWEST_STEPS = 5


def profile_screen(profile: Profile, width: Width) -> Iterator[Text]:
    slow = [rank for rank in profile.ranks if rank.slow_at]
    others = [rank for rank in profile.ranks if not rank.slow_at]
    yield from wrap(_verdict(profile, others), width, "bold yellow" if slow else "bold")
    for rank in slow[:_MOST_SLOW]:
        yield from (Text(), plain(f"Rank {rank.rank} ({rank.pod} on {rank.node})", "bold"))
        yield from _lines([rank], width)
    if others:
        whose = "Ranks" if others[1:] else "Rank"
        title = f"{whose} {format_indexes({rank.rank for rank in others})}"
        yield from (Text(), cut(plain(title + ", on average" * bool(others[1:]), "bold"), width))
        yield from _lines(others, width)
    if profile.gpus:
        yield Text()
        yield from (cut(line, width) for line in _gpus(profile.gpus))
    for note in _notes(profile):
        yield Text()
        yield from wrap(note, width, "yellow")


def _verdict(profile: Profile, others: Sequence[RankProfile]) -> str:
    first = profile.ranks[0]
    if len(profile.ranks) == 1:
        return f"One rank was sampled for {profile.seconds:g}s."
    waiting = f"{median(rank.waiting for rank in others):.0%} of their time"
    if not first.slow_at:
        return f"No rank holds the others up. They wait for {waiting}."
    where = f" It loses the time at {first.slow_at.at}." if first.slow_at.at else ""
    more = {*profile.slow_ranks[1:]}
    also = f" Also slow: {format_indexes(more)}." if more else ""
    who = f"Rank {first.rank} on {first.node}"
    return f"{who} holds the others up: they wait for {waiting}.{where}{also}"


def _lines(ranks: Sequence[RankProfile], width: Width) -> Iterator[Text]:
    shares: dict[tuple[str, str, str], float] = defaultdict(float)
    for line in (line for rank in ranks for line in rank.lines):
        at = f"{line.at.file.rpartition('/')[2]}:{line.at.line}" if line.at else "no answer"
        shares[at, line.activity, line.source] += line.share / len(ranks)
    longest = sorted(shares.items(), key=lambda item: -item[1])[:_MOST_LINES]
    rows = [
        [plain(f"  {share:.0%}"), plain(at), plain(activity, "cyan"), plain(source, "dim")]
        for (at, activity, source), share in longest
        if share >= 0.01
    ]
    return (cut(line, width) for line in (columns(rows, right=[0]) if rows else ()))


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


def _notes(profile: Profile) -> Iterator[str]:
    if stuck := {rank.rank for rank in profile.ranks if not rank.sampled}:
        yield f"In one call throughout, or too old a pod to sample: rank {format_indexes(stuck)}."
    if 0 < (steps := max(rank.steps or 0 for rank in profile.ranks)) < _FEWEST_STEPS:
        yield f"It saw only {count(steps, 'step')}. For a fair picture, raise --seconds."
    for why in dict.fromkeys(profile.missing.values()):
        pods = [pod for pod, reason in profile.missing.items() if reason == why]
        yield f"No profile from {some(pods)}: {why}"
