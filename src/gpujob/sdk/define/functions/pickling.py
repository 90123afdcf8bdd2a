"""Pickles a function and its arguments for another version of Python.

What the pod can import goes by name, and data goes by value. The script's own functions and
classes go as the descriptions of `functions` and `classes`.
"""

import base64
import enum
import functools
import inspect
import io
import pickle
import re
import sys
import typing
import zlib
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from types import CellType, FunctionType, MappingProxyType, ModuleType, UnionType
from typing import Any

from gpujob.sdk.define.functions import changes, classes, functions, process_state, rebuild, source
from gpujob.sdk.define.functions.source import CannotSend, Definition
from gpujob.sdk.define.functions.steps import Call, Globals, Lazy, then

MAX_TEXT = 120_000  # Linux starts no program with a variable of 128 KiB.
_PROTOCOL = 4
# Newer Pythons know these by other names too, and older ones only by these.
_RENAMED = {
    id(enum.EnumMeta): ("enum", "EnumMeta"),
    id(typing.ForwardRef): ("typing", "ForwardRef"),
}
_GIVEN_BY_THE_POD = (
    "__name__",
    "__file__",
    "__spec__",
    "__loader__",
    "__builtins__",
    "__package__",
)
_FIND_NAMES_IN_STRINGS = {"globals", "eval", "exec"}


class _Packed:
    """A file that compresses what it gets, and stops the pickler as soon as that is too much."""

    def __init__(self) -> None:
        self._start()

    def _start(self) -> None:
        self._compressor, self._data = zlib.compressobj(), bytearray()

    def write(self, data: Any) -> None:
        view = memoryview(data)
        for start in range(0, len(view), MAX_TEXT):
            self._data += self._compressor.compress(view[start : start + MAX_TEXT])
            self._data += self._compressor.flush(zlib.Z_SYNC_FLUSH)
            if len(self._data) > MAX_TEXT * 3 // 4 - 16:
                raise CannotSend(
                    f"a function with its data, and its args, may each take {MAX_TEXT:,} bytes "
                    "packed; send more as a file, with code="
                )

    def take(self) -> str:
        text = base64.b64encode(self._data + self._compressor.flush()).decode()
        self._start()
        return text


class _NotPortable(Exception):
    """The value has a part that the pod cannot import."""


class _Portable(pickle.Pickler):
    """Pickles what needs no description, without the private names of one version of Python."""

    def __init__(self, file: Any, scripts: Mapping[str, Globals]) -> None:
        super().__init__(file, _PROTOCOL)
        self.scripts = scripts
        self.modules_used: set[str] = set()
        self._exports: dict[str, dict[int, str]] = {}

    def is_sent(self, value: object) -> bool:
        return isinstance(value, type | FunctionType) and not self._can_import(value)

    def describe(self, value: Any) -> Any:
        raise _NotPortable

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Call | Lazy):
            return NotImplemented
        if isinstance(value, ModuleType):
            if value.__name__ == "__main__" or value.__name__ not in sys.modules:
                raise CannotSend(f"the job cannot import the module {value.__name__}")
            self.modules_used.add(value.__name__)
            return rebuild.lookup, (value.__name__,)
        if recipe := _RECIPES.get(type(value)):
            return recipe(value)
        if self.is_sent(value) or (functions.is_wrapper(value) and not self._can_import(value)):
            return self.describe(value)
        if old_name := _RENAMED.get(id(value)):
            return rebuild.lookup, old_name
        if isinstance(value, type | FunctionType):
            self.modules_used.add(value.__module__)
            # Such as `pathlib`, for what one Python keeps in `pathlib._local`.
            public = value.__module__.partition("._")[0]
            if public == value.__module__ or _find(public, value.__qualname__) is not value:
                return NotImplemented
            return rebuild.lookup, (public, value.__qualname__)
        return self._reduce_instance(value)

    def _can_import(self, value: Any) -> bool:
        module = getattr(value, "__module__", None)
        if module in self.scripts:
            return False
        is_builtin = isinstance(value, type) and module == "builtins"  # Such as that of None.
        return is_builtin or _find(module, getattr(value, "__qualname__", "")) is value

    def _reduce_instance(self, value: Any) -> Any:
        """Send an object that a library exports, such as `os.environ`, by name and not by value."""
        if type(value).__module__ in self.scripts:
            return NotImplemented
        makers = (type(value), type(getattr(value, "__self__", None)))
        for module in ("sys", *(str(maker.__module__) for maker in makers)):
            for name in dict.fromkeys([module.partition(".")[0], module]):
                if found := self._exported(name).get(id(value)):
                    self.modules_used.add(name)
                    return rebuild.lookup, (name, found)
        is_scripts = getattr(value, "__module__", None) in self.scripts
        if is_scripts and isinstance(value.__reduce_ex__(_PROTOCOL), str):
            raise CannotSend(f"a {type(value).__name__} exists only in this process")
        return NotImplemented

    def _exported(self, module: str) -> dict[int, str]:
        if module not in self._exports:
            is_library = not source.is_users_module(module) and module != "builtins"
            found = vars(sys.modules[module]).items() if is_library else ()
            self._exports[module] = {id(v): name for name, v in found if not name.startswith("_")}
        return self._exports[module]


def pickled_alone(value: object, scripts: Mapping[str, Globals]) -> bytes | None:
    """The value's pickle, or None if it holds one of these modules' functions or classes."""
    with suppress(_NotPortable):
        _Portable(file := io.BytesIO(), scripts).dump(value)
        return file.getvalue()
    return None


class FunctionPickler(_Portable):
    """Pickles a function, and then its arguments, which may share objects with it.

    Its public methods are explained in `steps.Sender`.
    """

    def __init__(self, home: Globals) -> None:
        """Start a pickle for a function whose module has the globals `home`."""
        self._file = _Packed()
        scripts = {"__main__": vars(sys.modules["__main__"]), home.get("__name__", ""): home}
        super().__init__(self._file, scripts)
        self._changes = changes.Changes(scripts, self.is_sent)
        self._namespaces = {id(home): (home, self._script(0, home))}
        self._defined: set[tuple[int, str]] = set()
        self._definitions: list[Definition] = []
        self._changed: set[changes.Place] = set()
        self._names: list[str] = []
        self._values: list[Any] = []
        self._searched: dict[int, Globals] = {}  # Those that code reads by a name in a string.
        self._unfinished_classes = 0
        self._put_off: list[object] = []

    def pack(self, value: object) -> str:
        """Pickle the value as text for `rebuild.load`. `CannotSend` names what is in the way."""
        try:
            first = process_state.first_steps(self.scripts.values())
            self.dump([first, value, Lazy(self._named_in_strings), Lazy(self._changes_to_modules)])
        except Exception as error:
            what = self._names[-1] if self._names else "it"
            reason = str(error)
            if not isinstance(error, CannotSend):
                reason += "; make it inside the function, or pass plain data in args"
            raise CannotSend(f"{what} cannot be sent: {reason}") from None
        return self._file.take()

    def describe(self, value: Any) -> Any:
        if functions.is_wrapper(value):
            return functions.describe_wrapper(self, value)
        if isinstance(value, FunctionType):
            return functions.describe(self, value)
        self._unfinished_classes += 1
        make, arguments, steps, *rest = classes.describe(self, value)
        return make, arguments, [*steps, Lazy(self._finish_class)], *rest

    def module_of(self, cls: type) -> Globals:
        module = sys.modules.get(cls.__module__)
        if cls.__module__ in self.scripts or not (
            module and source.is_users_module(cls.__module__)
        ):
            return self.scripts.get(cls.__module__) or next(iter(self._namespaces.values()))[0]
        return vars(module)

    def where(self, variables: Globals) -> object:
        if self._is_imported(variables):
            self.modules_used.add(variables["__name__"])
            return Call(rebuild.module_globals, variables["__name__"])
        if id(variables) not in self._namespaces:
            made = self._script(len(self._namespaces), variables)
            self._namespaces[id(variables)] = variables, made
        return self._namespaces[id(variables)][1]

    def named(self, name: str, value: object) -> object:
        if place := self._changes.holder_of(value):  # It stays one object with that module's.
            self.modules_used.add(place.module)
            if type(value) in (dict, list, set) or changes.is_plain(value, self.is_sent):
                value = Call(rebuild.set_in_module, *place, value, True)
            elif source.is_users_module(type(value).__module__):
                value = Call(rebuild.lookup, *place)
        return self._named(name, value)

    def globals(self, variables: Globals, names: Iterable[str]) -> list[object]:
        if self._is_imported(variables):
            return []
        where = self.where(variables)

        def define(name: str) -> object:
            if (id(variables), name) in self._defined:
                return None
            process_state.warn_if_of_this_machine(name, variables)
            value = self.named(f"the variable {name}", variables[name])
            done = Lazy(lambda: self._defined.add((id(variables), name)))
            return [Call(rebuild.set_global, where, name, value), done]

        wanted = (name for name in names if name in variables and name not in _GIVEN_BY_THE_POD)
        return [Lazy(functools.partial(define, name)) for name in wanted]

    def hints(self, annotations: Mapping[str, object]) -> dict[str, object]:
        return {
            name: self._optional(f"the annotation of {name}", hint, inspect.formatannotation(hint))
            for name, hint in annotations.items()
        }

    def types(self, variables: Globals, names: Iterable[str]) -> list[object]:
        steps: list[object] = []
        for name in sorted(variables.keys() & names) if not self._is_imported(variables) else ():
            value = variables[name]
            is_alias = typing.get_origin(value) or type(value).__module__.startswith("typing")
            if is_alias or isinstance(value, type | ModuleType):
                value = self._optional(f"the type {name}", value, None)
                steps.append(Call(rebuild.offer_global, self.where(variables), name, value))
        return steps

    def uses(self, definition: Definition, variables: Globals) -> list[object]:
        self._definitions.append(definition)
        self.modules_used.update(source.imports_in(definition.node))
        steps: list[object] = [sys.modules[name] for name in definition.submodules(variables)]
        if definition.code and _FIND_NAMES_IN_STRINGS & {*source.global_names(definition.code)}:
            self._searched[id(variables)] = variables
            self._values.append(definition.strings())
        return steps + self.types(variables, definition.names_in_annotations())

    def later(self, steps: object) -> object:
        return Lazy(lambda: self._put_off.append(steps) if self._unfinished_classes else steps)

    def now(self) -> object:
        def next_steps() -> object:
            steps, self._put_off = self._put_off, []
            return [steps, self.now()] if steps else None

        return Lazy(next_steps)

    def _finish_class(self) -> object:
        self._unfinished_classes -= 1
        return None if self._unfinished_classes else self.now()

    def _named(self, name: str, value: object) -> object:
        def enter() -> object:
            self._names.append(name)
            self._values.append(value)
            return value

        return Call(rebuild.first, Lazy(enter), Lazy(lambda: self._names.pop() and None))

    def _optional(self, name: str, value: object, otherwise: object) -> object:
        try:
            pickled = pickled_alone(value, self.scripts)
        except Exception:
            return otherwise
        return Call(rebuild.optional, pickled, otherwise) if pickled else self._named(name, value)

    def _is_imported(self, variables: Globals) -> bool:
        name = variables.get("__name__", "")
        return (
            name not in self.scripts and getattr(sys.modules.get(name), "__dict__", 0) is variables
        )

    @staticmethod
    def _script(number: int, variables: Globals) -> object:
        package, file = variables.get("__package__") or None, variables.get("__file__")
        return Call(rebuild.script_globals, number, package, file)

    def _named_in_strings(self) -> object:
        """Steps that define the globals which a sent string names, as for `globals()[model]`."""
        words: set[str] = set()
        for value in self._values if self._searched else ():
            parts = [*value.values()] if isinstance(value, dict) else value
            for part in parts if isinstance(parts, list | tuple) else [parts]:
                words.update(re.findall(r"\w+", part) if isinstance(part, str) else ())
        return [self.globals(variables, sorted(words)) for variables in self._searched.values()]

    def _changes_to_modules(self) -> object:
        """Steps that repeat the script's changes to other modules, and then to the process.

        A changed value may itself use more modules, so this goes on until none is new.
        """
        scripts = [*self.scripts.values()]
        steps = []
        for place, value, in_place in self._changes.find(
            scripts, self._definitions, {*self.modules_used}
        ):
            if place not in self._changed:
                self._changed.add(place)
                named = self._named(f"the variable {place}", value)
                steps.append(Call(rebuild.set_in_module, *place, named, in_place))
        if steps:
            return [steps, Lazy(self._changes_to_modules)]
        return process_state.steps(scripts, self._definitions)


def _find(module: str | None, path: str) -> object:
    with suppress(KeyError, AttributeError):
        return functools.reduce(getattr, path.split("."), sys.modules[module or ""])
    return None


def _type_variable(value: Any) -> tuple[Any, ...]:
    options = {
        name: getattr(value, f"__{name}__") for name in ("bound", "covariant", "contravariant")
    }
    return Call(typing.TypeVar, value.__name__, *value.__constraints__, **options).__reduce__()


# For the standard library's types that pickle refuses, or writes for one version of Python alone.
_RECIPES: dict[Any, Callable[[Any], tuple[Any, ...]]] = {
    CellType: lambda _: (rebuild.new_cell, ()),
    MappingProxyType: lambda value: (rebuild.new_read_only, (dict(value),)),
    UnionType: lambda value: (rebuild.union, value.__args__),
    staticmethod: lambda value: (staticmethod, (value.__func__,)),
    classmethod: lambda value: (classmethod, (value.__func__,)),
    property: lambda value: (property, (value.fget, value.fset, value.fdel, value.__doc__)),
    functools.cached_property: lambda v: (type(v), (v.func,), {"attrname": v.attrname}),
    functools.partialmethod: lambda v: Call(type(v), v.func, *v.args, **v.keywords).__reduce__(),
    functools.singledispatchmethod: lambda value: then(
        type(value),
        value.func,
        steps=[Call(rebuild.register_all, value, dict(value.dispatcher.registry))],
    ),
    typing.ForwardRef: lambda value: (typing.ForwardRef, (value.__forward_arg__,)),
    typing.NewType: lambda value: (typing.NewType, (value.__name__, value.__supertype__)),
    typing.TypeVar: _type_variable,
    typing.ParamSpec: lambda value: (typing.ParamSpec, (value.__name__,)),
}
