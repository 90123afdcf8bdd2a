"""The node's own cgroups: a child of the caller's in each hierarchy, so its limits still hold."""

import os
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

_PREFIX = "gpujob-node-"
_PATIENCE = 60


@dataclass(frozen=True)
class Hierarchy:
    mount_point: Path
    filesystem: str
    controllers: str  # As in /proc/self/cgroup, and as mount takes them.
    own: Path  # The caller's cgroup.


def hierarchies():
    mounts = [line.split() for line in Path("/proc/self/mounts").read_text().splitlines()]
    found = []
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        filesystem = "cgroup" if controllers else "cgroup2"
        wanted = set(controllers.split(",")) - {""}
        for _, point, kind, options, *_ in mounts:
            if kind == filesystem and wanted <= set(options.split(",")):
                found.append(Hierarchy(Path(point), kind, controllers, Path(point + path)))
                break
    return found


def of(supervisor):
    return [hierarchy.own / f"{_PREFIX}{supervisor}" for hierarchy in hierarchies()]


def create(groups):
    for group in groups:
        group.mkdir()
        # Beside other tests, the whole node would otherwise weigh no more than one of their pods.
        if (shares := group / "cpu.shares").exists():
            shares.write_text("4096")
        # A new cpuset has no CPU and no memory, and admits no process until it has.
        for name in ("cpuset.cpus", "cpuset.mems"):
            if (group / name).exists():
                (group / name).write_text((group.parent / name).read_text())


def join(groups):
    for group in groups:
        (group / "cgroup.procs").write_text(str(os.getpid()))


def remove(groups):
    """Wait for the processes, which have been killed, to leave, and remove every level."""
    deadline = time.monotonic() + _PATIENCE
    while left := [group for group in groups if group.exists()]:
        if time.monotonic() > deadline:
            raise TimeoutError(f"{left[0]} still holds processes")
        for group in left:
            for folder, _, _ in os.walk(group, topdown=False):
                with suppress(OSError):
                    # runc freezes a container while it updates it, and the frozen cannot die.
                    if (state := Path(folder, "freezer.state")).exists():
                        state.write_text("THAWED")
                    Path(folder).rmdir()
        time.sleep(0.05)


def remove_abandoned():
    """What is left when a supervisor and its caller are killed together: empty cgroups."""
    for hierarchy in hierarchies():
        for group in hierarchy.own.glob(f"{_PREFIX}*"):
            if not Path("/proc", group.name.removeprefix(_PREFIX)).exists():
                remove([group])
