"""Imports a package's public names when they are first used, so that commands start quickly."""

import sys
from collections.abc import Mapping
from importlib import import_module


def export_lazily(package: str, modules: Mapping[str, str]) -> None:
    """Give the package `__all__` and those names.

    `modules` maps each module, by its path under `gpujob`, to its names with spaces between them.
    Type checkers see none of this, so the package also imports them under `TYPE_CHECKING`.
    """
    homes = {name: module for module, names in modules.items() for name in names.split()}

    def find(name: str) -> object:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return getattr(import_module(f"gpujob.{homes[name]}"), name)

    exports = sorted(homes)
    vars(sys.modules[package]).update(__all__=exports, __getattr__=find, __dir__=lambda: exports)
