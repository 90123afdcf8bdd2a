"""`gpujob run`: its arguments, and the jobs that they describe."""

import shlex
import sys
from collections import defaultdict
from contextlib import suppress
from typing import Any

import click
from click.core import ParameterSource

import gpujob
from gpujob.cli.local_cluster import targeted
from gpujob.cli.parsing import completion
from gpujob.cli.parsing.options import connection_options, files_option, given, output_option
from gpujob.cli.parsing.project_settings import WithProjectSettings
from gpujob.cli.printing.output import print_data
from gpujob.cli.printing.terminal import say, showing_warnings
from gpujob.cli.session import read_files, with_client

# What a file cannot hold, or what goes with it.
_ALSO_FOR_FILES = ("code", "setup", "volume", "secret", "secret_env")

SECTIONS = {
    "What to run": "filename name image code setup workdir plugin label",
    "Size": "replicas gpus gpu-resource cpu memory",
    "Variables, tokens and data": "env secret-env secret volume",
    "Faults and time limits": (
        "max-retry restart-in-place preload stall-timeout deadline stop-signal stop-grace"
    ),
    "Sweeps and chains": "sweep max-parallel after",
    "On a shared cluster": (
        "queue priority-class node-selector toleration runtime-class service-account "
        "image-pull-secret run-as-user"
    ),
    "On this machine": "local nodes gpus-per-node",
    "Submitting and output": "detach replace dry-run no-settings output fold no-prefix",
    "Connection": "namespace context kubeconfig",
}


def _parse_plugins(
    _ctx: click.Context, _parameter: click.Parameter, values: tuple[str, ...]
) -> dict[str, list[str]]:
    plugins: dict[str, list[str]] = defaultdict(list)
    for value in values:
        name, _, arguments = value.partition("=")
        try:
            plugins[name] += shlex.split(arguments)
        except ValueError as error:
            raise click.BadParameter(f"{value}: {error}") from error
    return dict(plugins)


def _parse_pairs(
    _ctx: click.Context, _parameter: click.Parameter, values: tuple[str, ...]
) -> dict[str, str]:
    if malformed := [value for value in values if value.find("=") < 1]:
        raise click.BadParameter(f"{malformed[0]!r} is not of the form NAME=VALUE")
    return dict(value.split("=", 1) for value in values)


def _parse_sweep(
    ctx: click.Context, parameter: click.Parameter, values: tuple[str, ...]
) -> dict[str, list[str]]:
    pairs = _parse_pairs(ctx, parameter, values)
    if len(pairs) < len(values):
        raise click.BadParameter("give each name once, with commas between its values")
    choices = {name: [value.strip() for value in text.split(",")] for name, text in pairs.items()}
    if empty := [name for name, listed in choices.items() if not all(listed)]:
        raise click.BadParameter(f"{empty[0]} has an empty value")
    return choices


# A flag that `run` does not name below goes to `gpujob.job`, as the argument of the same name.
# Flags end where the command begins, so that its own flags are not taken for ours.
@click.command(
    cls=WithProjectSettings, sections=SECTIONS, context_settings={"allow_interspersed_args": False}
)
@click.argument("command", nargs=-1, metavar="[-- COMMAND...]", shell_complete=completion.files)
@files_option(required=False)
@click.option("--name", metavar="NAME", help="By default the script's name and a random suffix.")
@click.option("--image", metavar="IMAGE", help="The container image. Needed only on a cluster.")
@click.option(
    "--gpus", metavar="N", type=click.IntRange(min=0), help="GPUs for each pod.  [default: 0]"
)
@click.option(
    "--gpu-resource", metavar="NAME", help="What --gpus asks for.  [default: nvidia.com/gpu]"
)
@click.option(
    "--replicas", metavar="N", type=click.IntRange(min=1), help="How many pods.  [default: 1]"
)
@click.option(
    "--plugin",
    "plugins",
    metavar="NAME[=ARGS]",
    multiple=True,
    callback=_parse_plugins,
    shell_complete=completion.plugins,
    help="A plugin, such as pytorch or pytorch=--port=29500. May repeat.",
)
@click.option(
    "--env",
    metavar="NAME=VALUE",
    multiple=True,
    callback=_parse_pairs,
    help="An environment variable. May repeat.",
)
@click.option(
    "--max-retry",
    metavar="N",
    type=click.IntRange(min=0),
    help="Restarts after a failure.  [default: 0]",
)
@click.option(
    "--code",
    metavar="DIR",
    shell_complete=completion.files,
    help="Send this folder, and start in a copy of it.",
)
@click.option("--setup", metavar="TEXT", help="Shell text to run in each pod before the command.")
@click.option("--volume", metavar="CLAIM:PATH", multiple=True, help="Mount a claim. May repeat.")
@click.option(
    "--secret", metavar="NAME", multiple=True, help="A Secret to take variables from. May repeat."
)
@click.option(
    "--secret-env",
    metavar="VAR",
    multiple=True,
    help="A variable of your shell, passed through a Secret. May repeat.",
)
@click.option(
    "--cpu", metavar="AMOUNT", help="Each pod's request, such as 8 or 500m. It sets no limit."
)
@click.option(
    "--memory", metavar="AMOUNT", help="Each pod's request, such as 32Gi. It sets no limit."
)
@click.option("--workdir", metavar="DIR", help="The folder that the command starts in.")
@click.option(
    "--node-selector",
    metavar="KEY=VALUE",
    multiple=True,
    callback=_parse_pairs,
    help="A label that the nodes must have. May repeat.",
)
@click.option(
    "--toleration",
    metavar="KEY[=VALUE][:EFFECT]",
    multiple=True,
    help="A taint that the nodes may have. A part left out matches any. May repeat.",
)
@click.option("--service-account", metavar="NAME", help="The pods' service account.")
@click.option(
    "--image-pull-secret",
    metavar="NAME",
    multiple=True,
    help="A Secret to pull the image with. May repeat.",
)
@click.option("--runtime-class", metavar="NAME", help="The pods' runtime class, such as nvidia.")
@click.option(
    "--run-as-user",
    metavar="UID",
    type=click.IntRange(0, 2**31 - 1),
    help="Any but 0 also meets the restricted Pod Security level.",
)
@click.option("--queue", metavar="NAME", help="A queue of Kueue, Volcano, KAI or YuniKorn.")
@click.option("--priority-class", metavar="NAME", help="The pods' priority class.")
@click.option(
    "--label",
    metavar="KEY=VALUE",
    multiple=True,
    callback=_parse_pairs,
    help="A label for the job, not its pods. May repeat.",
)
@click.option("--deadline", metavar="DURATION", help="Fail the job after this long, such as 12h.")
@click.option(
    "--stall-timeout", metavar="DURATION", help="It has stalled if no pod logs for this long."
)
@click.option(
    "--restart-in-place", is_flag=True, help="Keep the pods, and restart their processes."
)
@click.option(
    "--preload",
    metavar="MODULE",
    multiple=True,
    help="With --restart-in-place: import this ahead, or nothing with ''. May repeat.",
)
@click.option(
    "--stop-signal",
    metavar="SIGNAL",
    help="What every rank gets before a planned stop.  [default: SIGTERM]",
)
@click.option(
    "--stop-grace", metavar="DURATION", help="How long the ranks then have to save.  [default: 30s]"
)
@click.option(
    "--after",
    metavar="JOB",
    shell_complete=completion.jobs,
    multiple=True,
    help="A job that must succeed first. May repeat.",
)
@click.option(
    "--sweep",
    metavar="NAME=A,B,C",
    multiple=True,
    callback=_parse_sweep,
    help="One job for each value, which replaces {NAME} in the command and in --env. May repeat.",
)
@click.option(
    "--max-parallel",
    metavar="N",
    type=click.IntRange(min=1),
    help="With --sweep: how many jobs run at once.",
)
@click.option("--local", is_flag=True, help="Run on a cluster of its own, on this machine.")
@click.option(
    "--nodes",
    metavar="N",
    type=click.IntRange(min=1),
    help="With --local: how many nodes.  [default: 1]",
)
@click.option(
    "--gpus-per-node",
    metavar="N",
    type=click.IntRange(min=0),
    help="With --local: each node's GPUs. By default the machine's if each job, or each stage of "
    "one, fits on them, or else enough counted ones for all the jobs.",
)
@click.option("-d", "--detach", is_flag=True, help="Submit, print the names and return.")
@click.option(
    "--replace",
    is_flag=True,
    help="If a job of that name is over, run it again as this one, keeping its attempts and "
    "GPU-hours. Its volumes, queue, scheduling and tasks cannot change.",
)
@click.option("--dry-run", is_flag=True, help="Print the jobs, and store nothing.")
@click.option(
    "--no-settings",
    is_flag=True,
    expose_value=False,
    help="Do not read [tool.gpujob] in pyproject.toml.",
)
@output_option()
@click.option("--fold", is_flag=True, help="Print once a line that several ranks print.")
@click.option("--no-prefix", is_flag=True, help="Leave out the pod's name before each line.")
@connection_options
def run(
    command: tuple[str, ...],
    files: tuple[str, ...],
    sweep: dict[str, list[str]],
    max_parallel: int | None,
    local: bool,
    nodes: int | None,
    gpus_per_node: int | None,
    detach: bool,
    output: str | None,
    fold: bool,
    no_prefix: bool,
    dry_run: bool,
    replace: bool,
    like: "gpujob.GpuJob | None" = None,
    **short_form: Any,
) -> None:
    """Run jobs and follow their logs.

    The exit code is 0 if every job succeeds, and otherwise that of the first failure, or 1.
    Ctrl-C leaves jobs on a cluster running, and stops local ones.

    \b
      gpujob run --local --replicas 3 --plugin pytorch -- python train.py
      gpujob run --code . --image example/trainer:1 --gpus 8 -- torchrun train.py
      gpujob run -f job.yaml
    """
    source = click.get_current_context().get_parameter_source
    fields = {k: v for k, v in short_form.items() if source(k) is ParameterSource.COMMANDLINE}
    if not like:
        _check_source(command, files, fields, local)
        if not (files or local or "image" in fields or targeted()):
            fields["after"] = _with_the_job_that_has_an_image(fields.get("after", ()))
    _check_place(local, detach, shaped=nodes is not None or gpus_per_node is not None)
    if output and not (detach or dry_run):
        raise click.UsageError(
            "-o needs --detach or --dry-run: otherwise the output is the jobs' logs."
        )
    if replace and not (files or "name" in fields):
        raise click.UsageError("--replace needs the --name of the job to replace.")
    if max_parallel and not sweep:
        raise click.UsageError("--max-parallel needs --sweep.")

    from gpujob.cli import launch

    with showing_warnings():
        jobs = read_files(files) if files else [gpujob.job(command, like=like, **fields)]
        if files and fields:
            jobs = [gpujob.job(like=job, **fields) for job in jobs]
        if sweep:
            jobs = [
                one for job in jobs for one in gpujob.sweep(job, sweep, max_parallel=max_parallel)
            ]
    style = launch.Style(prefix=not no_prefix, folded=fold)
    if snapshot := next(filter(None, map(gpujob.snapshot_of, jobs)), None):
        say(f"{'Would send' if dry_run else 'Sending'} {snapshot}")
    if dry_run:
        print_data(jobs, output or "yaml")
    elif detach:
        launch.detached(jobs, output or "name", replace=replace)
    elif local:
        sys.exit(launch.locally(jobs, style, nodes or 1, gpus_per_node))
    else:
        sys.exit(launch.on_cluster(jobs, style, replace=replace))


def _check_source(
    command: tuple[str, ...], files: tuple[str, ...], fields: dict[str, Any], local: bool
) -> None:
    others = [p.opts[0] for p in run.params if p.name in fields and p.name not in _ALSO_FOR_FILES]
    if files and (command or others):
        extra = "a command" if command else others[0]
        raise click.UsageError(f"-f describes the whole job, so it cannot go with {extra}.")
    if command and command[0].endswith((".yaml", ".yml", ".json")) and len(command) == 1:
        raise click.UsageError(
            f"To run the jobs in a file: `gpujob run -f {shlex.quote(command[0])}`"
        )
    if not files and not command and (local or "image" not in fields):
        raise click.UsageError("Give a file with -f, or a command after --.")


def _with_the_job_that_has_an_image(after: tuple[str, ...]) -> "list[str | gpujob.GpuJob]":
    """`gpujob.job` takes the image of a job that it is to follow."""
    with suppress(gpujob.JobNotFound):
        if after and (first := with_client(lambda client: client.get(after[0]))).spec.image:
            return [first, *after[1:]]
    raise click.UsageError("On a cluster a job needs --image. To run it here, add --local.")


def _check_place(local: bool, detach: bool, *, shaped: bool) -> None:
    if shaped and not local:
        raise click.UsageError("--nodes and --gpus-per-node need --local.")
    if local and (given("kubeconfig") or given("context")):
        raise click.UsageError("--local makes its own cluster: drop --kubeconfig and --context.")
    if local and detach:
        raise click.UsageError(
            "The cluster of --local ends with this command, so it cannot --detach. "
            "Start one that stays with `gpujob local up`, and run there without --local."
        )
