"""Describes a class for the pod, with its attributes of this moment.

A class is made empty and then filled, so none of the user's code runs a second time. Only where a
library takes part in making it, as pydantic does, is its statement run again first.
"""

import abc
import ast
import collections
import dataclasses
import enum
import sys
from collections.abc import Callable
from functools import cached_property
from types import FunctionType, GetSetDescriptorType, MemberDescriptorType
from typing import Any

from gpujob.sdk.define.functions import rebuild, source
from gpujob.sdk.define.functions.changes import is_plain
from gpujob.sdk.define.functions.functions import annotations_of, is_wrapper, names_in
from gpujob.sdk.define.functions.source import CannotSend, Definition
from gpujob.sdk.define.functions.steps import (
    Call,
    Globals,
    Sender,
    evaluated_again,
    library_decorators,
    then,
)

# Each Python writes these for itself.
_PYTHONS_OWN = {
    *("__module__", "__doc__", "__slots__", "__slotnames__", "__orig_bases__", "__parameters__"),
    *("__annotations__", "__annotate__", "__annotate_func__", "__annotations_cache__"),
    *("__firstlineno__", "__static_attributes__", "__type_params__", "_abc_impl"),
    *("__dataclass_fields__", "__dataclass_params__"),
}
_DATACLASS_OPTIONS = ("init", "repr", "eq", "order", "unsafe_hash", "frozen")
_FIELD_OPTIONS = ("default", "default_factory", "init", "repr", "hash", "compare", "metadata")


def describe(sender: Sender, cls: Any) -> tuple[Any, ...]:
    variables = sender.module_of(cls)
    definition = source.find_class(cls, variables)
    decorators = library_decorators(definition, variables) if definition else []
    attributes = {name: value for name, value in vars(cls).items() if _is_users(cls, name, value)}
    steps: list[object] = []
    later: list[object] = []
    if decorators or _needs_a_library(sender, cls):
        if not definition:
            raise CannotSend(
                f"a library made the class {cls.__name__}, and its statement cannot be found; "
                "define it inside the job's function, or in a module that the job can import"
            )
        made = _by_statement(sender, cls, definition, later)
        attributes = _changeable(sender, attributes, variables)
    else:
        made = _empty(sender, cls, sender.where(variables))
        steps += [_dataclass(sender, cls)] if "__dataclass_fields__" in vars(cls) else []
        if annotations := annotations_of(cls):
            later += sender.types(variables, names_in(annotations))
            later.append(Call(rebuild.annotate, cls, sender.hints(annotations)))

    def assigned(wanted: Callable[[object], bool]) -> object:
        values = {name: value for name, value in attributes.items() if wanted(value)}
        named = {name: sender.named(f"{cls.__name__}.{name}", v) for name, v in values.items()}
        return Call(rebuild.set_attributes, cls, named)

    # Data may hold subclasses and instances, which need the class whole.
    later += [assigned(lambda value: not _is_method(value)), *_members_attributes(sender, cls)]
    later += sender.globals(variables, [n for n in [cls.__qualname__] if variables.get(n) is cls])
    methods = assigned(_is_method)  # Before, for `__post_init__`; after, for the user's `__init__`.
    steps = [methods, *steps, assigned(_is_method)] if steps else [methods]
    return then(*made, steps=[*steps, sender.later(later)])


def _needs_a_library(sender: Sender, cls: Any) -> bool:
    """Whether code that is not sent, nor well known, runs when the class is made."""
    kind = next(base for base in type(cls).__mro__ if not sender.is_sent(base))
    if kind not in (type, abc.ABCMeta, enum.EnumMeta):
        return True
    if kind is enum.EnumMeta:  # Its members may have been made from more than their values.
        makers = (vars(base).get(n) for base in cls.__mro__ for n in ("__init__", "__new_member__"))
        return any(map(source.is_users_function, makers))
    hooked = (base for base in cls.__mro__ if "__init_subclass__" in vars(base))
    return any(
        not sender.is_sent(base)
        and base.__module__.partition(".")[0] not in sys.stdlib_module_names
        for base in hooked
    )


def _empty(sender: Sender, cls: Any, where: object) -> tuple[Any, ...]:
    if _is_named_tuple(cls):
        defaults = [*cls._field_defaults.values()]
        return rebuild.new_named_tuple, id(cls), cls.__name__, where, cls._fields, defaults
    own = ("__slots__", "__orig_bases__")
    body = {name: vars(cls)[name] for name in own if name in vars(cls)}
    body |= {"__qualname__": cls.__qualname__, "__doc__": cls.__doc__}
    for name, member in _members(cls).items():
        body[name] = sender.named(f"{cls.__name__}.{name}", member._value_)
    return rebuild.new_class, id(cls), type(cls), cls.__name__, cls.__bases__, where, body


def _by_statement(
    sender: Sender, cls: Any, definition: Definition, later: list[object]
) -> tuple[Any, ...]:
    variables, node = sender.module_of(cls), definition.node
    numbers = [
        number
        for number, written in enumerate(definition.decorators)
        if number in library_decorators(definition, variables) or "dataclass" in ast.dump(written)
    ]
    parts = [*(definition.decorators[n] for n in numbers), *node.bases, *node.keywords, *node.body]
    is_lazy = definition.source[3]
    read = [n for part in parts for n in source.names_evaluated_by(part, annotations=not is_lazy)]
    bound = {getattr(inner, "name", None) for inner in source.statements_of(node)}
    bound |= {n.id for n in ast.walk(node) if isinstance(n, ast.Name) and type(n.ctx) is ast.Store}
    # What a class that was defined in a function can still tell of that function's variables.
    local = {base.__name__: base for base in cls.__bases__ if base.__name__ not in variables}
    for member in filter(source.is_users_function, vars(cls).values()):
        cells = source.closure_of(member).items()
        local |= {n: c.cell_contents for n, c in cells if n not in ("__class__", node.name)}
    where = sender.where(variables)
    ready: list[object] = [
        Call(rebuild.offer_global, where, name, sender.named(name, value))
        for name, value in local.items()
        if name in read
    ]
    ready += sender.types(variables, definition.names_in_annotations() - {node.name})
    needed = (n for n in read if n not in local and (n in variables or n not in bound))
    ready += evaluated_again(sender, definition, variables, (n for n in needed if n != node.name))
    code = compile(ast.Module(node.body, []), definition.file, "exec", dont_inherit=True)
    inner = (constant for constant in code.co_consts if isinstance(constant, type(code)))
    later += sender.globals(variables, (n for one in inner for n in source.global_names(one)))
    later += sender.uses(definition, variables)
    where = Call(rebuild.first, where, ready)
    return rebuild.run_class_statement, id(cls), definition.source, where, numbers


def _changeable(sender: Sender, attributes: dict[str, Any], variables: Globals) -> dict[str, Any]:
    """Those attributes of a library's class that are not the library's own work."""
    nodes = (n for file in source.files_of(variables) for n in ast.walk(source.tree_of(file)))
    stored = {n.attr for n in nodes if isinstance(n, ast.Attribute) and type(n.ctx) is ast.Store}

    def is_users(name: str, value: Any) -> bool:
        if _is_method(value):
            function = getattr(value, "__func__", value)
            return source.is_users_function(function) and function.__globals__ is variables
        return not name.startswith("__") and (name in stored or is_plain(value, sender.is_sent))

    return {name: value for name, value in attributes.items() if is_users(name, value)}


def _dataclass(sender: Sender, cls: Any) -> object:
    fields, plain = {}, dataclasses.field()
    for name in filter(cls.__dataclass_fields__.__contains__, annotations_of(cls)):
        field = cls.__dataclass_fields__[name]
        options = {option: getattr(field, option) for option in _FIELD_OPTIONS}
        given = {k: v for k, v in options.items() if v is not getattr(plain, k)}
        if field.kw_only is True:  # Python 3.9 lacks the option.
            given["kw_only"] = True
        if (kind := field._field_type.name) == "_FIELD_CLASSVAR":
            given = {}
        fields[name] = (
            kind,
            sender.named(f"{cls.__name__}.{name}", Call(dataclasses.field, **given)),
        )
    options = {name: getattr(cls.__dataclass_params__, name) for name in _DATACLASS_OPTIONS}
    return Call(rebuild.make_dataclass, cls, fields, options)


def _members(cls: Any) -> dict[str, Any]:
    return dict(cls.__members__) if isinstance(cls, enum.EnumMeta) else {}


def _members_attributes(sender: Sender, cls: Any) -> list[object]:
    """What the user has set on an enum's members."""
    steps: list[object] = []
    for member in _members(cls).values():
        own = {name: value for name, value in vars(member).items() if not name.endswith("_")}
        steps.append(Call(rebuild.set_attributes, member, sender.named(str(member), own)))
    return steps


def _is_users(cls: Any, name: str, value: object) -> bool:
    """Whether the attribute is not one that Python or its standard library gave the class."""
    if name in _PYTHONS_OWN or isinstance(value, GetSetDescriptorType | MemberDescriptorType):
        return False
    function: Any = getattr(value, "__func__", value)
    code = getattr(getattr(function, "__wrapped__", function), "__code__", None)
    if code and (
        code.co_qualname.startswith("__create_fn__") or function.__module__ == "dataclasses"
    ):
        return False
    is_written = bool(
        code and source.is_users_function(function) and code.co_filename[0:4] != "<str"
    )
    if _is_named_tuple(cls):
        return is_written or name not in (*cls._fields, *vars(collections.namedtuple("Empty", ())))
    if isinstance(cls, enum.EnumMeta):
        is_enums = name.startswith("_") and name.endswith("_")
        return is_written or not (is_enums or name in cls.__members__)
    return True


def _is_named_tuple(cls: type) -> bool:
    return tuple in cls.__bases__ and {"_fields", "_field_defaults"} <= vars(cls).keys()


def _is_method(value: object) -> bool:
    kinds = (FunctionType, staticmethod, classmethod, property, cached_property)
    return isinstance(value, kinds) or is_wrapper(value)
