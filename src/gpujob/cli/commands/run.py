"""`gpujob run`: its arguments, and the jobs that they describe."""

import shlex
import sys
from operator import methodcaller
from typing import Any

import click
from click.core import ParameterSource

import gpujob
from gpujob.cli.local_cluster import targeted
from gpujob.cli.parsing import completion
from gpujob.cli.parsing.job_flags import JobFlag
from gpujob.cli.parsing.options import (
    connection_options,
    files_option,
    given,
    no_settings_option,
    output_option,
)
from gpujob.cli.parsing.project_settings import WithProjectSettings
from gpujob.cli.parsing.sweep_values import parse_sweep, refuse_values_in_command
from gpujob.cli.printing.output import print_data
from gpujob.cli.printing.terminal import say, showing_warnings, warn
from gpujob.cli.session import read_files, with_client
from gpujob.sdk import job_options

# The headings of the flags below. Those that describe the job name their own.
SECTIONS = {
    "What to run": "filename unset resume",
    "Sweeps and chains": "sweep max-parallel",
    "On this machine": "local nodes gpus-per-node",
    "Submitting and output": "detach replace dry-run no-settings output fold no-prefix",
    "Connection": "namespace context kubeconfig",
}


# Flags end where the command begins, so that its own flags are not taken for ours.
@click.command(
    cls=WithProjectSettings,
    sections=SECTIONS,
    params=[*map(JobFlag, job_options())],
    context_settings={"allow_interspersed_args": False},
)
@click.argument("command", nargs=-1, metavar="[-- COMMAND...]", shell_complete=completion.files)
@files_option(required=False)
@click.option(
    "--sweep",
    metavar="NAME=A,B,C",
    multiple=True,
    callback=parse_sweep,
    help="One job for each value, which replaces {NAME} in the command, --env, --setup and "
    "--image. 0..9 is ten values. A comma inside brackets or quotes stays. May repeat.",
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
@no_settings_option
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
    **options: Any,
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
    fields = {k: v for k, v in options.items() if source(k) is ParameterSource.COMMANDLINE}
    refuse_values_in_command(sweep, command)
    if not like:
        _check_source(command, files, fields, local)
        if not (files or local or "image" in fields or targeted()):
            fields["image"] = _image_of_predecessor(fields.get("after", ()))
    _check_place(local, detach, is_sized=nodes is not None or gpus_per_node is not None)
    if output and not (detach or dry_run):
        raise click.UsageError(
            "-o needs --detach or --dry-run: otherwise the output is the jobs' logs."
        )
    if replace and not (files or "name" in fields):
        raise click.UsageError("--replace needs the --name of the job to replace.")
    if max_parallel and not sweep:
        raise click.UsageError("--max-parallel needs --sweep.")
    _check_input(fields, is_followed=not (detach or dry_run), is_sweep=bool(sweep))

    from gpujob.cli import launch

    with showing_warnings():  # Submitting has some too, such as of a predecessor that is gone.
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
    """Refuse a job that is described both by -f and by flags, or by neither."""
    others = [f"--{o.flag}" for o in job_options() if o.name in fields and not o.goes_with_files]
    if files and (command or others):
        extra = "a command" if command else others[0]
        raise click.UsageError(f"-f describes the whole job, so it cannot go with {extra}.")
    if command and command[0].endswith((".yaml", ".yml", ".json")) and len(command) == 1:
        raise click.UsageError(
            f"To run the jobs in a file: `gpujob run -f {shlex.quote(command[0])}`"
        )
    if not files and not command and (local or "image" not in fields):
        raise click.UsageError("Give a file with -f, or a command after --.")


def _check_input(fields: dict[str, Any], *, is_followed: bool, is_sweep: bool) -> None:
    """Refuse -i for several jobs, and drop a -t that this input cannot serve."""
    if not (is_followed and fields.get("stdin")):
        return
    if is_sweep:
        raise click.UsageError("-i is for one job. For a sweep, add -d and use `gpujob attach`.")
    if fields.get("tty") and not sys.stdin.isatty():
        warn("standard input is not a terminal, so the command gets none")
        fields["tty"] = False


def _image_of_predecessor(after: tuple[str, ...]) -> str:
    """The image of the first job or sweep that this job follows."""
    if after and (image := with_client(methodcaller("image_of", after[0]))):
        return str(image)
    raise click.UsageError("On a cluster a job needs --image. To run it here, add --local.")


def _check_place(local: bool, detach: bool, *, is_sized: bool) -> None:
    """Refuse the flags that do not go with --local, or that need it."""
    if is_sized and not local:
        raise click.UsageError("--nodes and --gpus-per-node need --local.")
    if local and (given("kubeconfig") or given("context")):
        raise click.UsageError("--local makes its own cluster: drop --kubeconfig and --context.")
    if local and detach:
        raise click.UsageError(
            "The cluster of --local ends with this command, so it cannot --detach. "
            "Start one that stays with `gpujob local up`, and run there without --local."
        )
