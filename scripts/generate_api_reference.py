"""Write docs/api.md, the list of what each public import path exports."""

import inspect
from importlib import import_module
from pathlib import Path

TARGET = Path(__file__).parents[1] / "docs" / "api.md"

PAGES = {
    "gpujob": "sdk.md",
    "gpujob.sdk": "sdk.md",
    "gpujob.sdk.insight": "sdk.md",
    "gpujob.local": "local.md",
    "gpujob.plugins": "extending.md",
    "gpujob.kube": "runtime.md",
    "gpujob.kube.config": "runtime.md",
    "gpujob.runtime": "runtime.md",
    "gpujob.workloadbuilder": "workloadbuilder.md",
}
"""Each public path, and the page that explains it."""

INTRODUCTION = """\
# Public API

<!-- Written by scripts/generate_api_reference.py. -->

These names [keep working](../DEVELOPERS.md#promises-to-users) from one release to the next.
Every other module is internal."""


def category(value):
    if inspect.isclass(value):
        return "Errors" if issubclass(value, BaseException) else "Classes"
    return "Functions" if inspect.isfunction(value) else "Constants and types"


def section(path):
    module, rows = import_module(path), {}
    for name in sorted(module.__all__):
        rows.setdefault(category(getattr(module, name)), []).append(f"`{name}`")
    lines = [f"## `{path}`", "", f"See [{PAGES[path]}]({PAGES[path]}).", ""]
    lines += (f"- **{title}:** {', '.join(names)}" for title, names in sorted(rows.items()))
    return "\n".join(lines)


def text():
    return "\n\n".join([INTRODUCTION, *map(section, PAGES)]) + "\n"


if __name__ == "__main__":
    TARGET.write_text(text())
