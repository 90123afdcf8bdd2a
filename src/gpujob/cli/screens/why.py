"""The answer of `why`."""

from collections.abc import Iterator, Sequence

from rich.text import Text

from gpujob.cli.screens.layout import GAP, Width, beside, cut, less, phase_text, plain, wrap
from gpujob.sdk.insight import Explanation, Finding, Step, Topic
from gpujob.sdk.insight.why.explanation import LABEL_WIDTH

_MARGIN = GAP + LABEL_WIDTH + GAP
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
    before, phase, after = explanation.headline
    shown = phase_text(explanation.phase, explanation.suspended) if phase else ""
    return Text.assemble(plain(explanation.name, "bold"), before, shown, after)


def _finding(finding: Finding, width: Width, flags: str) -> Iterator[Text]:
    colour = "" if finding.topic in _CALM else "yellow" if finding.topic in _PASSING else "red"
    yield from wrap(finding.summary, width, f"bold {colour}")
    room = less(width, _MARGIN)
    for fact in finding.facts:
        yield from _labelled(fact.label, wrap(fact.text, room, most=6))
    whose, words = finding.last_words
    if whose == "Log":
        quoted = [cut(Text.assemble(("│ ", "dim"), plain(line)), room) for line in words]
    else:
        quoted = [line for text in words for line in wrap(text, room, most=6)]
    yield from _labelled(whose, quoted)
    yield from _labelled(
        "Next", [line for step in finding.steps for line in step_lines(step, room, flags)]
    )


def _labelled(label: str, lines: Sequence[Text]) -> Iterator[Text]:
    if lines:
        yield from beside(plain(" " * GAP + label, "dim"), lines, _MARGIN)
