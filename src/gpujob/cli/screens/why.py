"""The screens of `why` and `doctor`, which both give advice."""

import json
from collections.abc import Iterator, Sequence
from itertools import groupby
from operator import attrgetter

from rich.text import Text

from gpujob.cli.screens.layout import GAP, Width, beside, cut, less, phase_text, plain, wrap
from gpujob.sdk.insight import Check, Explanation, Finding, Step

_MARGIN = GAP + len("Scheduler") + GAP
_COLOURS = {"calm": "", "passing": "yellow", "serious": "red"}
_MARKS = {"ok": ("✓ ", "green"), "warning": ("! ", "bold yellow"), "failed": ("✗ ", "bold red")}


def why_screen(explanation: Explanation, width: Width, flags: str = "") -> Iterator[Text]:
    """The headline and each finding. `flags` are added to the suggested commands."""
    yield _headline(explanation)
    for finding in explanation.findings:
        yield Text()
        yield from _finding(finding, width, flags)


def step_lines(step: Step, width: Width, flags: str) -> Iterator[Text]:
    if step.advice:
        yield from wrap(step.advice, width)
    if step.command:
        # Left to the terminal to wrap, so that it can be copied.
        yield Text.assemble(("$ ", "dim"), plain(step.command_with(flags), "cyan"))


def _headline(explanation: Explanation) -> Text:
    line = plain(explanation.headline)
    line.stylize("bold", 0, len(explanation.name))
    if explanation.phase:
        phase = phase_text(explanation.phase, explanation.suspended)
        line.highlight_words([phase.plain], phase.style)  # No job's name has a capital.
    return line


def _finding(finding: Finding, width: Width, flags: str) -> Iterator[Text]:
    yield from wrap(finding.summary, width, f"bold {_COLOURS[finding.severity]}")
    room = less(width, _MARGIN)
    for label, facts in groupby(finding.facts, attrgetter("label")):
        yield from _labelled(label, [line for f in facts for line in wrap(f.text, room, most=6)])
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


def doctor_screen(checks: Sequence[Check], width: Width, flags: str = "") -> Iterator[Text]:
    margin = len("✓ ") + max(len(check.name) for check in checks) + GAP
    room = less(width, margin)
    for check in checks:
        lines = wrap(check.summary, room)
        if check.step:
            lines += step_lines(check.step, room, flags)
        yield from beside(
            Text.assemble(_MARKS[check.health], plain(check.name, "bold")), lines, margin
        )
    if settings := {k: v for check in checks for k, v in (check.settings or {}).items()}:
        yield Text()
        yield plain("# What jobs need here, for your pyproject.toml:", "dim")
        yield plain("[tool.gpujob]", "cyan")
        # Left to the terminal to wrap, so that they can be copied.
        yield from (plain(f"{key} = {_toml(value)}", "cyan") for key, value in settings.items())


def _toml(value: object) -> str:
    """A value in TOML, which writes all but a table as JSON does."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_toml(key)} = {_toml(item)}" for key, item in value.items()) + "}"
    return json.dumps(value)
