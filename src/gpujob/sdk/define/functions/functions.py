"""Describes a function for the pod: its text, and its defaults, closure and globals of this moment.

The user's own decorators are not applied again. What they made is sent, as any function is.
"""

import functools
import inspect
import re
from contextlib import suppress
from types import FunctionType
from typing import Any

from gpujob.sdk.define.functions import rebuild, source
from gpujob.sdk.define.functions.source import CannotSend, Definition
from gpujob.sdk.define.functions.steps import (
    Call,
    Lazy,
    Sender,
    evaluated_again,
    library_decorators,
    then,
)

_CACHE = type(functools.cache(len))


def describe(sender: Sender, function: FunctionType) -> tuple[Any, ...]:
    definition, variables = source.find_function(function), function.__globals__
    name, cells = function.__name__, source.closure_of(function)
    annotations = annotations_of(function)
    own = {
        "__name__": name,
        "__qualname__": function.__qualname__,
        "__doc__": function.__doc__,
        **_defaults(sender, function),
    }
    later: list[object] = [
        Call(setattr, cell, "cell_contents", sender.named(variable, cell.cell_contents))
        for variable, cell in cells.items()
        if _has_value(cell)
    ]
    assert definition.code
    later += sender.globals(variables, source.global_names(definition.code))
    later += sender.uses(definition, variables)
    later += sender.types(variables, names_in(annotations))
    attributes = {key: sender.named(f"{name}.{key}", v) for key, v in vars(function).items()}
    later.append(Call(setattr, function, "__annotations__", sender.hints(annotations)))
    steps: list[object] = [Call(rebuild.set_attributes, function, own | attributes)]
    if function.__qualname__ == name and variables.get(name) is function:
        later += sender.globals(variables, [name])  # For pickle to find it, in a spawned process.
        if numbers := library_decorators(definition, variables):  # They only took note of it.
            later.append(Lazy(lambda: _decorated(sender, function, function, definition, numbers)))
    made = (definition.source, sender.where(variables), cells, definition.in_class)
    return then(rebuild.new_function, *made, steps=[*steps, sender.later(later)])


def is_wrapper(value: object) -> bool:
    """Whether a library's decorator made it, as `torch.no_grad()` or `jax.jit` does."""
    if isinstance(value, type) or "__wrapped__" not in getattr(value, "__dict__", ()):
        return False
    if isinstance(value, FunctionType):
        return not source.is_users_function(value)
    return not source.is_users_module(type(value).__module__)


def describe_wrapper(sender: Sender, wrapper: Any) -> tuple[Any, ...]:
    """Has the pod wrap the function anew, since its image may have another library version."""
    if isinstance(wrapper, _CACHE):
        return rebuild.new_cache, (wrapper.__wrapped__, wrapper.cache_parameters())
    if _is_dispatcher(wrapper):
        registered = Call(rebuild.register_all, wrapper, dict(wrapper.registry))
        return then(functools.singledispatch, wrapper.__wrapped__, steps=[registered])
    layers = _layers(wrapper)
    function = layers[-1]
    count = sum(map(_needs_its_decorator, layers))
    if source.is_users_function(function) and all(map(_needs_its_decorator, layers[:count])):
        definition = source.find_function(function)
        numbers = library_decorators(definition, function.__globals__)
        # Find out whether the wrapper was added after the definition. Under the function's own name
        # is what its decorators made, and nothing that came later.
        defined = _layers(function.__globals__.get(function.__qualname__))
        is_later = defined[-1] is function and not any(layer is wrapper for layer in defined)
        if count <= len(numbers) and not is_later:
            return rebuild.first, (_decorated(sender, wrapper, layers[count], definition, numbers),)
    raise CannotSend(
        f"a library has wrapped {getattr(function, '__name__', 'it')}; write that as a decorator "
        "above its def, or wrap it inside the job's function"
    )


def annotations_of(value: Any) -> dict[str, object]:
    with suppress(NameError):  # From Python 3.14 on, they are evaluated only now.
        return inspect.get_annotations(value)
    return {}


def names_in(annotations: dict[str, object]) -> set[str]:
    """The words of the annotations that are written as strings, in whole or in part."""
    texts = (repr(hint) for hint in annotations.values())
    return {word for text in texts if re.search("['\"]", text) for word in re.findall(r"\w+", text)}


def _decorated(
    sender: Sender, result: object, inner: object, definition: Definition, numbers: list[int]
) -> object:
    variables = _layers(inner)[-1].__globals__
    written = (definition.decorators[number] for number in numbers)
    names = (name for node in written for name in source.names_evaluated_by(node, annotations=True))
    ready = evaluated_again(sender, definition, variables, names)
    inner = Call(rebuild.first, inner, ready)
    where = sender.where(variables)
    return Call(rebuild.decorate, id(result), inner, definition.source, where, numbers)


def _defaults(sender: Sender, function: FunctionType) -> dict[str, object]:
    def named(parameter: str, value: object) -> object:
        return sender.named(f"the default of {parameter} in {function.__name__}", value)

    code, values = function.__code__, function.__defaults__ or ()
    parameters = code.co_varnames[code.co_argcount - len(values) : code.co_argcount]
    keywords = {name: named(name, v) for name, v in (function.__kwdefaults__ or {}).items()}
    return {
        "__defaults__": tuple(map(named, parameters, values)) or None,
        "__kwdefaults__": keywords or None,
    }


def _layers(value: object) -> list[Any]:
    """The value, what it wraps, and so on."""
    layers = [value]
    while inner := getattr(layers[-1], "__dict__", {}).get("__wrapped__"):
        layers.append(inner)
    return layers


def _is_dispatcher(value: object) -> bool:
    return isinstance(value, FunctionType) and {"registry", "dispatch"} <= vars(value).keys()


def _needs_its_decorator(value: object) -> bool:
    return is_wrapper(value) and not (isinstance(value, _CACHE) or _is_dispatcher(value))


def _has_value(cell: Any) -> bool:
    with suppress(ValueError):
        return cell.cell_contents is not cell
    return False
