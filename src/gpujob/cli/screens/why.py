"""The answer of `why`."""

from collections.abc import Iterator, Sequence

from rich.text import Text

from gpujob.cli.screens.layout import GAP, Width, beside, cut, less, phase_text, plain, wrap
from gpujob.sdk.insight import Explanation, Finding, Step, Topic
from gpujob.sdk.insight.formatting import duration
from gpujob.sdk.text import printable

_LOG_LINES = 8
_MARGIN = GAP + len("Scheduler") + GAP
_CALM = (Topic.PHASE, Topic.STARTING, Topic.DEPENDENCY)
_PASSING = (Topic.BUSY, Topic.QUEUE, Topic.QUOTA, Topic.SILENT)


def why_screen(explanation: Explanation, width: Width, flags: str = "") -> Iterator[Text]:
    """`flags` are those that a suggested command needs, to reach the same cluster."""
    yield _headline(explanation)
    for finding in explanation.findings:
        yield Text()
        yield from _finding(finding, width, flags)


def step_lines(step: Step, width: Width, flags: str) -> Iterator[Text]:
    if step.advice:
        yield from wrap(step.advice, width)
    if step.command:
        stages = (stage.replace(" ", f"{flags} ", 1) for stage in step.command.split(" | "))
        # Left to the terminal to wrap, so that it can be copied.
        yield Text.assemble(("$ ", "dim"), plain(" | ".join(stages), "cyan"))


def _headline(explanation: Explanation) -> Text:
    name, phase = plain(explanation.name, "bold"), explanation.phase
    age = duration(explanation.time - explanation.since) if explanation.since else ""
    if phase is None:
        return Text.assemble(name, f" was submitted {age} ago.")
    if not age:
        return Text.assemble(name, " is ", phase_text(phase), ".")
    if phase.is_final:
        return Text.assemble(name, " ended as ", phase_text(phase), f" {age} ago.")
    return Text.assemble(name, " has been ", phase_text(phase), f" for {age}.")


def _finding(finding: Finding, width: Width, flags: str) -> Iterator[Text]:
    colour = "" if finding.topic in _CALM else "yellow" if finding.topic in _PASSING else "red"
    yield from wrap(finding.summary, width, f"bold {colour}")
    room = less(width, _MARGIN)
    for fact in finding.facts:
        yield from _labelled(fact.label, wrap(fact.text, room, most=6))
    if (failure := finding.failure) and failure.message and failure.reason != "Stalled":
        if failure.exit_code is None:
            yield from _labelled("Cluster", wrap(failure.message, room, most=6))
        else:
            yield from _labelled("Log", _log(failure.message, room))
    yield from _labelled(
        "Next", [line for step in finding.steps for line in step_lines(step, room, flags)]
    )


def _log(excerpt: str, width: Width) -> list[Text]:
    lines = [line for line in printable(excerpt).split("\n") if line.strip()]
    return [cut(Text.assemble(("│ ", "dim"), plain(line)), width) for line in lines[-_LOG_LINES:]]


def _labelled(label: str, lines: Sequence[Text]) -> Iterator[Text]:
    if lines:
        yield from beside(plain(" " * GAP + label, "dim"), lines, _MARGIN)
