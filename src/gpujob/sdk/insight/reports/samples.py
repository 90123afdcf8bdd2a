"""What stacks and profiles say, in words."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from statistics import median
from typing import NamedTuple

from gpujob.api.reasons.stacks import StackGroup
from gpujob.api.units import format_indexes
from gpujob.sdk.insight.formatting import count, some
from gpujob.sdk.remote.profile import Profile, RankProfile
from gpujob.sdk.remote.stacks import Stacks

_MOST_SLOW = 4
_MOST_LINES = 6
_FEWEST_STEPS = 5


class BusyLine(NamedTuple):
    share: float
    at: str
    activity: str
    source: str


class RankGroup(NamedTuple):
    title: str
    is_slow: bool
    lines: list[BusyLine]
    """The longest first."""


class ProfileSummary(NamedTuple):
    verdict: str
    groups: list[RankGroup]
    """The slowest ranks one by one, and then those that are not slow together."""
    notes: list[str]


class StacksSummary(NamedTuple):
    headings: list[str]
    """One for each of `Stacks.groups`."""
    notes: list[str]


def summarize_profile(profile: Profile) -> ProfileSummary:
    """Which rank holds the others up, and the lines that take the time."""
    slow = [rank for rank in profile.ranks if rank.slow_at]
    others = [rank for rank in profile.ranks if not rank.slow_at]
    groups = [
        RankGroup(f"Rank {rank.rank} ({rank.pod} on {rank.node})", True, _lines([rank]))
        for rank in slow[:_MOST_SLOW]
    ]
    if others:
        which = format_indexes({rank.rank for rank in others})
        title = f"Ranks {which}, on average" if others[1:] else f"Rank {which}"
        groups.append(RankGroup(title, False, _lines(others)))
    return ProfileSummary(_verdict(profile, others), groups, [*_notes(profile)])


def summarize_stacks(stacks: Stacks) -> StacksSummary:
    """Who shares each stack, and which pods showed none."""
    others_wait = any(group.in_collective for group in stacks.groups)
    headings = [_heading(group, others_wait=others_wait) for group in stacks.groups]
    return StacksSummary(headings, [*_missing("stack", stacks.missing)])


def _verdict(profile: Profile, others: Sequence[RankProfile]) -> str:
    first = profile.ranks[0]
    if len(profile.ranks) == 1:
        return f"One rank was sampled for {profile.seconds:g}s."
    waiting = f"{median(rank.waiting for rank in others):.0%} of their time"
    if not any(rank.waiting for rank in profile.ranks):
        return (
            "No rank was seen in a collective, so it is unknown whether one holds the others up. "
            "If they wait for each other in another way, compare their lines with -o json."
        )
    if not first.slow_at:
        return f"No rank holds the others up. They wait for {waiting}."
    where = f" It loses the time at {first.slow_at.at}." if first.slow_at.at else ""
    more = {*profile.slow_ranks[1:]}
    also = f" Also slow: {format_indexes(more)}." if more else ""
    who = f"Rank {first.rank} on {first.node}"
    return f"{who} holds the others up: they wait for {waiting}.{where}{also}"


def _lines(ranks: Sequence[RankProfile]) -> list[BusyLine]:
    shares: dict[tuple[str, str, str], float] = defaultdict(float)
    for line in (line for rank in ranks for line in rank.lines):
        at = f"{line.at.file.rpartition('/')[2]}:{line.at.line}" if line.at else "no answer"
        shares[at, line.activity, line.source] += line.share / len(ranks)
    longest = sorted(shares.items(), key=lambda item: -item[1])[:_MOST_LINES]
    return [BusyLine(share, *place) for place, share in longest if share >= 0.01]


def _notes(profile: Profile) -> Iterator[str]:
    if stuck := {rank.rank for rank in profile.ranks if not rank.sampled}:
        yield f"In one call throughout, or too old a pod to sample: rank {format_indexes(stuck)}."
    if 0 < (steps := max(rank.steps or 0 for rank in profile.ranks)) < _FEWEST_STEPS:
        yield f"It saw only {count(steps, 'step')}. For a fair picture, raise --seconds."
    yield from _missing("profile", profile.missing)


def _heading(group: StackGroup, *, others_wait: bool) -> str:
    ranks = set(group.ranks)
    who = f"{'Ranks' if len(ranks) > 1 else 'Rank'} {format_indexes(ranks)}"
    notes = {
        "the odd one out": group.is_odd,
        "no answer": not group.frames,
        "in a collective": group.in_collective,
        "not in a collective": others_wait and bool(group.frames) and not group.in_collective,
    }
    said = ", ".join(note for note, holds in notes.items() if holds)
    return f"{who} ({some(list(dict.fromkeys(group.pods)), 2)}){said and ': '}{said}"


def _missing(what: str, reasons: Mapping[str, str]) -> Iterator[str]:
    for why in dict.fromkeys(reasons.values()):
        pods = [pod for pod, reason in reasons.items() if reason == why]
        yield f"No {what} from {some(pods)}: {why}"
