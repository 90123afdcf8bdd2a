"""What a pod's bootstrap is to do before and around the user's command.

The controller writes a launch into the container's variables, one for each field, so that a shell
can read it as well as Python. Every path that the bootstrap uses comes from here.
"""

from __future__ import annotations

import json
from collections.abc import MutableMapping, Sequence
from typing import Any, NamedTuple

PACKAGE = "gpujob_inpod"
"""The name of this package's folder in a pod."""
VARIABLE = "GPUJOB_LAUNCH"
"""Lists the variables of the fields that are set, such as `GPUJOB_LAUNCH_SETUP`."""
STATE_VARIABLE = f"{VARIABLE}_STATE"

LOG_IS_KEPT = "[gpujob] The whole of this log is kept beside the job's outputs."
"""The first line of a log that is copied. A log that lacks it has been rotated."""

# The controller cannot know these two when it drafts a pod, so the kubelet fills them in.
FIRST_ORDER_VARIABLE = "GPUJOB_FIRST_ORDER"
UID_VARIABLE = "GPUJOB_POD_UID"


class Launch(NamedTuple):
    """The settings of the bootstrap's steps. A step whose fields are empty is left out."""

    follows_entrypoint: bool = False
    """The image's entrypoint starts the bootstrap, and like `setup` runs once for each pod."""
    awaits_terminal: bool = False
    """Nothing starts for a moment, so that `run -it` is attached and misses no output."""

    # Unpack
    code: str = ""
    """The folder that gets the snapshot of `spec.code`."""
    code_parts: str = ""
    """A folder with the pieces of the snapshot's archive."""
    snapshot: str = ""
    """That snapshot's digest. An order may name another."""
    start_in: str = ""
    """The command's working folder, which may exist only once the code is unpacked."""

    # In a dev box, in place of `code`: merge the snapshot into a folder that may have edits
    synced: str = ""
    sync_script: str = ""
    """The path of `sync.sh`, which clients run too."""
    sync_id: str = ""
    """Identifies the snapshot, so that one which has been merged is not merged again."""

    # Set up
    setup: str = ""
    setup_run: int = 0
    """The job's `setupRun`. An order with another has `setup` run again."""
    outlives_setup: bool = False
    """If `setup` fails, the supervisor starts all the same, so that the pod can be held."""
    failed_setup: int = 0
    """The exit code of `setup`, if the supervisor was started though it failed."""
    report: str = ""
    """If the supervisor runs the bootstrap again, the file to which that writes its results."""
    scratch: str = ""
    """A folder that stands in for a HOME or TMPDIR that cannot be written."""
    is_uv_run: bool = False
    """The command starts with `uv run`. uv and the environment that it builds go in `scratch`."""

    # Keep outputs, as `outputs.sh` describes
    outputs: str = ""
    """The run's folder on the claim."""
    outputs_claim: str = ""
    shared_folder: str = ""
    """The part of it that is `$GPUJOB_OUTPUTS`. It is mounted beside `code`."""
    own_code: str = ""
    """What `code` is renamed to after `setup`, when the shared folder takes its place."""
    code_mounts: str = ""
    """A line for each path in `code` that stands for a volume, which is in `mounts` beside it."""
    resume_from: str = ""
    """An earlier run's folder, with a copy of whose files the shared folder begins."""
    sweeps: str = ""
    """`NAME:SIZE` for each sweep whose jobs get links in `$GPUJOB_INPUTS`."""
    sweeps_folder: str = ""
    """Has, under each sweep's name, the folders of all the jobs on that sweep's claim."""

    # Copy the log. This step encloses all the others.
    logs: str = ""
    """The folder on the claim that gets a copy of the container's log."""

    # Watch for idleness, as `idle.sh` describes
    idle_request: str = ""
    """A file that changes when the controller asks for how long the pod has been unused."""

    # Hook
    hook: str = ""
    """The folder of `sitecustomize.py`, to put on PYTHONPATH."""

    # Supervise
    is_supervised: bool = False
    stop_signal: str = ""
    stop_grace_seconds: int = 0
    """How long the pod has between SIGTERM and SIGKILL."""
    stall_seconds: float = 0
    stacks_request: str = ""
    """A file that changes when the controller asks for the ranks' stacks."""

    # Restart in place
    task: str = ""
    pod_index: int = 0
    is_hub: bool = False
    hub_host: str = ""
    """Empty for the hub itself, which listens on every address."""
    hub_port: int = 0
    member_port: int = 0
    """Where a supervisor that is not the hub answers the controller."""
    listen_address: str = ""
    """The only address to listen on, where pods share a network. Empty means every address."""
    key_file: str = ""
    order_file: str = ""
    """Holds the controller's latest order. Only a pod that restarts in place has one."""
    preload: Sequence[str] = ()
    image_root: str = ""
    """Where the container's own layer is. It is put back between attempts, like `own_folders`."""
    own_folders: Sequence[str] = ()
    """The volumes that a new pod would get anew. Whatever an attempt adds to them is DELETED."""
    sidecar_folders: Sequence[str] = ()
    """Such volumes that a sidecar uses too. Once they have changed, the pod is replaced."""

    state: str = ""
    """A folder in memory for the bootstrap's own files, such as the variables for `gpujob exec`."""
    termination_log: str = ""
    is_log_private: bool = False
    """Then no status shows the log, and a step that fails is named in the termination log too."""

    def variables(self) -> dict[str, str]:
        """The launch as a container's variables. Text stays as it is, and the rest is JSON."""
        found = {
            _variable(field): value if isinstance(value, str) else json.dumps(value)
            for field, value in self._asdict().items()
            if value
        }
        return {VARIABLE: " ".join(found), **found}

    @classmethod
    def take_from(cls, env: MutableMapping[str, str]) -> Launch:
        """Read what `variables` wrote, and remove it, so that the command does not inherit it."""
        written = {name: env.pop(name, "") for name in env.pop(VARIABLE, "").split()}
        fields: dict[str, Any] = {
            field: text if isinstance(default, str) else json.loads(text)
            for field, default in cls._field_defaults.items()
            if (text := written.get(_variable(field)))
        }
        return cls(**fields)


def command_start(words: Sequence[str]) -> int:
    """Where the user's own words begin in a container's command: after the bootstrap, if any."""
    ours = (f"{PACKAGE}/bootstrap.sh", f"{PACKAGE}/bootstrap.py")
    return next((at + 1 for at, word in enumerate(words) if word.endswith(ours)), 0)


def as_rank(container_command: Sequence[str], words: Sequence[str]) -> list[str]:
    """The command that runs `words` with the ranks' variables, if the launch has a `state`."""
    entry = container_command[: command_start(container_command)]
    return [*(word.replace("$$", "$") for word in entry), "--as-rank", *words]


def _variable(field: str) -> str:
    return f"{VARIABLE}_{field.upper()}"
