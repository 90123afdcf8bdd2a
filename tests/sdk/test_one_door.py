"""Whatever a command can do, a program can do through both clients."""

import inspect

import click

import gpujob
import gpujob.local
from gpujob.cli import main

# These need no cluster, and so are functions.
FUNCTIONS = {
    "convert": gpujob.convert_files,
    "crd": gpujob.crd,
    "render": gpujob.render,
    "validate": gpujob.validate,
    "local_kubeconfig": gpujob.local.status,
}
METHODS = {"run": "submit"}
NOT_ABOUT_JOBS = {"completion", "controller"}


def commands():
    context = click.Context(main)
    for name in main.list_commands(context):
        command = main.get_command(context, name)
        inner = command.commands if isinstance(command, click.Group) else [""]
        yield from (f"{name}_{each}".replace("-", "_").removesuffix("_") for each in inner)


def public(kind):
    return {name: member for name, member in vars(kind).items() if not name.startswith("_")}


def test_every_command_has_a_method_or_a_function():
    known = {*public(gpujob.Client), *FUNCTIONS, *(f"local_{n}" for n in gpujob.local.__all__)}
    assert {METHODS.get(name, name) for name in commands()} - known == NOT_ABOUT_JOBS


def test_the_blocking_classes_have_every_method_with_its_parameters():
    for blocking, awaiting in (
        (gpujob.Client, gpujob.AsyncClient),
        (gpujob.LiveView, gpujob.AsyncLiveView),
    ):
        for name, method in public(awaiting).items():
            twin = getattr(blocking, name)
            if callable(method):
                assert inspect.signature(twin).parameters == inspect.signature(method).parameters
