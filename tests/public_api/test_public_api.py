"""Programs written against the release keep working."""

import inspect
import runpy
from inspect import Parameter
from pathlib import Path

import pytest

from tests.public_api.surface import GENERATOR, read, surface

RELEASED = read(Path(__file__).with_name("released.txt").read_text())


def keeps(old, new):
    """Whether every call that fitted `old` fits `new`, and fills the same parameters."""
    if old in (new, ""):
        return True
    if not old.endswith(")") or old.partition("(")[0] != new.partition("(")[0] or not new:
        return False
    before, after = parameters(old), parameters(new)
    for position, was in enumerate(before.values()):
        now = after.get(was.name)
        if now is None or now.kind not in (was.kind, Parameter.POSITIONAL_OR_KEYWORD):
            return False
        if was.kind < Parameter.KEYWORD_ONLY and list(after).index(was.name) != position:
            return False
        if is_required(now) and not is_required(was):
            return False
    return not any(is_required(now) for name, now in after.items() if name not in before)


def parameters(call):
    return inspect.signature(eval(f"lambda {call.partition('(')[2][:-1]}: None")).parameters


def is_required(parameter):
    variadic = parameter.kind in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
    return parameter.default is Parameter.empty and not variadic


def test_every_released_name_is_kept_with_its_members_and_parameters():
    today = surface()
    broken = [
        f"{name} {member}: was {old!r}, is {new!r}"
        for name, members in RELEASED.items()
        for member, old in members.items()
        if (new := today.get(name, {}).get(member)) is None or not keeps(old, new)
    ]
    assert not broken, "\n".join(broken)


def test_the_page_lists_every_export():
    generator = runpy.run_path(GENERATOR)
    assert generator["TARGET"].read_text() == generator["text"](), f"run scripts/{GENERATOR.name}"


@pytest.mark.parametrize(
    ("new", "kept"),
    [
        ("(a, b=..., extra=..., *, c=..., more=...)", True),
        ("(a=..., b=..., c=...)", True),
        ("(a, extra=..., b=..., *, c=...)", False),
        ("(a, b, *, c=...)", False),
        ("(a, *, b=..., c=...)", False),
        ("(a, /, b=..., *, c=...)", False),
        ("(a, b=..., *, c=..., more)", False),
        ("(a, b=..., *, renamed=...)", False),
        ("async(a, b=..., *, c=...)", False),
        ("", False),
    ],
)
def test_a_signature_is_kept_only_if_every_old_call_still_fits_it(new, kept):
    assert keeps("(a, b=..., *, c=...)", new) == kept
