"""Mounts a run's folder on its claim, and the folders of the jobs that it follows."""

from collections.abc import Sequence

from gpujob.api.draft import PodDraft, literal
from gpujob.api.facts.hooks import interpreter
from gpujob.api.facts.outputs import (
    CODE_IN_POD,
    FILES,
    OUTPUTS_IN_POD,
    ROOT,
    folder_of,
)
from gpujob.api.job import Job
from gpujob.api.model import Object
from gpujob.api.types.outputs import AwaitedOutputs, Folder
from gpujob.api.types.uploads import STEP_MARK
from gpujob.inpod.launch import Launch
from gpujob.manifests.volumes import mount_claim
from gpujob.plugins.edits import set_env

_TOP, _RUN, _RESUMED = "/gpujob", "/gpujob/run", "/gpujob/resumed"
_INPUTS, _SWEEPS = "/gpujob/inputs", "/gpujob/sweeps"
_MOUNTS, _CLAIM = "/gpujob/mounts", "/gpujob/claim"
_LIKE_THE_MAIN_CONTAINER = ("image", "imagePullPolicy", "securityContext")
_MAKE_FOLDER = f"""
umask 0; mkdir -p "$1" 2>&1 && exit
echo "gpujob: user $(id -u) cannot write to the claim $2"; echo {STEP_MARK}outputs; exit 1
"""


def add_steps(job: Job, task: str, launch: Launch, inputs: Sequence[AwaitedOutputs]) -> Launch:
    """Add to a launch what the bootstrap does for outputs and inputs, if the image has a shell."""
    container = job.main_container(task)
    if not (launch.scratch or interpreter(container.get("command") or [""])):
        return launch
    if sweeps := [f"{each.job}:{each.sweep_size}" for each in inputs if each.sweep_size]:
        launch = launch._replace(sweeps=" ".join(sweeps), sweeps_folder=_SWEEPS)
    if not (job.spec.outputs and (folder := folder_of(job.stored))):
        return launch
    launch = launch._replace(
        outputs=_RUN,
        outputs_claim=folder.claim,
        shared_folder=OUTPUTS_IN_POD,
        resume_from=_RESUMED if job.spec.outputs.resume_from else "",
    )
    if not launch.code:
        return launch
    # outputs.sh knows its links by this name. With the run in it, a follower does not see its own
    # code through a predecessor's links.
    return launch._replace(own_code=f"{_TOP}/own-code-{folder.path.rpartition('/')[2]}")


def mount(job: Job, pod: PodDraft, inputs: Sequence[AwaitedOutputs]) -> None:
    """Give every container `$GPUJOB_OUTPUTS` and `$GPUJOB_INPUTS`, as far as the job has them."""
    if folder := folder_of(job.stored):
        mount_claim(pod, folder.claim, OUTPUTS_IN_POD, pod.containers, f"{folder.path}/{FILES}")
        set_env(pod.containers, {"GPUJOB_OUTPUTS": OUTPUTS_IN_POD})
    if inputs:
        volume = {"name": "gpujob-inputs", "emptyDir": {}}
        pod.add_volume(volume, {"mountPath": _INPUTS}, pod.containers)
        set_env(pod.containers, {"GPUJOB_INPUTS": _INPUTS})
    if any(each.sweep_size for each in inputs):
        # Make the sweeps' folder a volume, since a cluster with no mounts can only translate a path
        # that is some volume's.
        volume = {"name": "gpujob-sweeps", "emptyDir": {}}
        pod.add_volume(volume, {"mountPath": _SWEEPS}, pod.containers)
    for each in inputs:
        # A sweep may have too many jobs for a mount each, so the bootstrap makes links for them.
        place, path = (_SWEEPS, ROOT) if each.sweep_size else (_INPUTS, f"{each.path}/{FILES}")
        mount_claim(pod, each.claim, f"{place}/{each.job}", pod.containers, path, read_only=True)


def mount_for_bootstrap(job: Job, pod: PodDraft, launch: Launch) -> None:
    """Mount what the launch's steps for outputs need."""
    if not (launch.outputs and job.spec.outputs and (folder := folder_of(job.stored))):
        return
    main = [pod.main_container]
    mount_claim(pod, folder.claim, launch.outputs, main, folder.path)
    if old := job.spec.outputs.resume_from:
        mount_claim(pod, old.claim, launch.resume_from, main, old.path, read_only=True)
    if launch.synced:
        mount_claim(pod, folder.claim, launch.synced, main, f"{folder.path}/{FILES}")
    _make_folder_as_the_user(pod, folder)
    if not launch.own_code:
        return
    # The code's folder gets renamed, so it can be no mount, and links stand for mounts inside it.
    pod.add_volume({"name": "gpujob-code", "emptyDir": {}}, {"mountPath": _TOP}, main)
    mounts = pod.main_container["volumeMounts"]
    mounts.insert(0, mounts.pop())
    for each in mounts:
        if inside := _in_code(each):
            each["mountPath"] = f"{_MOUNTS}/{inside}"


def mounts_in_code(pod: PodDraft) -> list[str]:
    """The paths in the code's folder at which volumes are mounted, but for those inside another."""
    inside = [*filter(None, map(_in_code, pod.main_container.get("volumeMounts", ())))]
    return [path for path in inside if not any(path.startswith(f"{p}/") for p in inside)]


def _in_code(mount: Object) -> str:
    path: str = mount["mountPath"]
    is_inside = path.startswith(f"{CODE_IN_POD}/")
    return path.removeprefix(f"{CODE_IN_POD}/").rstrip("/") if is_inside else ""


def _make_folder_as_the_user(pod: PodDraft, folder: Folder) -> None:
    """Add an init container that makes the run's folder, if the pod does not run as root.

    The kubelet would make it as root, with the mode of the claim's top folder. On a claim that
    belongs to the pod's user, that user could then not write to it.
    """
    main = pod.main_container
    context = (pod.spec.get("securityContext") or {}) | (main.get("securityContext") or {})
    if not (context.get("runAsUser") or context.get("runAsNonRoot")):
        return
    path = f"{_CLAIM}/{folder.path}/{FILES}"
    container = {key: value for key, value in main.items() if key in _LIKE_THE_MAIN_CONTAINER}
    container["name"] = "gpujob-outputs"
    container["command"] = ["sh", "-c", literal(_MAKE_FOLDER), "sh", path, folder.claim]
    pod.spec.setdefault("initContainers", []).append(container)
    mount_claim(pod, folder.claim, _CLAIM, [container])
