"""`code` and `setup`: what a pod's first container does before its command.

There is no init container, which would cost seconds and lose what `setup` installs and exports.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from posixpath import isabs, join

from gpujob.api.draft import PodDraft, literal
from gpujob.api.facts.privacy import is_log_private
from gpujob.api.job import Job
from gpujob.api.model import InvalidJob, Mistake, Object
from gpujob.api.types.uploads import PART_KEY, STEP_MARK, Code
from gpujob.plugins.commands import command_of
from gpujob.plugins.edits import set_env

CODE, PARTS, SCRATCH = "/gpujob/code", "/gpujob/parts", "/gpujob/scratch"

# The user's words are arguments and a variable, so that no shell reads them by mistake. Steps and
# the mark write to one stream, or the container runtime could put the mark before their last lines.
_BEGIN = f"""\
gpujob_failed() {{
  gpujob_status=$?
  if [ $gpujob_status = 0 ]; then echo "gpujob: setup called exit"; gpujob_status=1; fi
  echo "{STEP_MARK}$gpujob_step"
  [ -z "$GPUJOB_STEP_FILE" ] || echo "{STEP_MARK}$gpujob_step" > "$GPUJOB_STEP_FILE"
  exit $gpujob_status
}}
gpujob_can_write() {{ [ -n "$1" ] && mkdir "$1/.gpujob-$$" && rmdir "$1/.gpujob-$$"; }} 2>/dev/null
trap gpujob_failed EXIT
trap 'trap - EXIT; exit 143' TERM
gpujob_can_write "${{TMPDIR:-/tmp}}" || export TMPDIR={SCRATCH}
gpujob_can_write "$HOME" || export HOME={SCRATCH} PATH="{SCRATCH}/.local/bin:$PATH"
"""
# It deletes nothing first: a claim may be mounted inside the folder. BusyBox ignores -p.
_UNPACK = """\
gpujob_step=unpack
(umask 0; cat "$GPUJOB_CODE_PARTS"/* | tar -xzmpof - -C "$GPUJOB_CODE") 2>&1 || exit
cd "$GPUJOB_START" 2>&1 || exit
"""
# In a function, so that it cannot change the command's words. dash lacks `source`, and BusyBox
# refuses even to parse a function of that name.
_SETUP = """\
gpujob_step=setup gpujob_folder=$PWD
command -v source >/dev/null || eval 'source() { . "$@"; }'
gpujob_setup() { eval "$GPUJOB_SETUP"; }
set -e
gpujob_setup 2>&1
set +eux
cd "$gpujob_folder"
"""
_END = """\
trap - EXIT TERM
unset GPUJOB_SETUP GPUJOB_START GPUJOB_STEP_FILE
exec "$@"
"""
_NO_COMMAND = "gpujob cannot see the image's own, and so cannot run anything before it"


def wrap(job: Job, pod: PodDraft) -> None:
    """Runs after the plugins, which read the user's own command."""
    code, setup, container = job.spec.code, job.spec.setup, pod.containers[0]
    if not (code or setup) or not container.get("command"):
        return
    variables = {"GPUJOB_SETUP": setup} if setup else {}
    if is_log_private(job, pod.task.name):  # Then the mark in the log would reach no status.
        path = container.get("terminationMessagePath") or "/dev/termination-log"
        variables["GPUJOB_STEP_FILE"] = path
    pod.add_volume({"name": "gpujob-scratch", "emptyDir": {}}, {"mountPath": SCRATCH}, [container])
    if code:
        variables |= _mount(code, pod, container)
    set_env([container], variables)
    script = _BEGIN + (_UNPACK if code else "") + (_SETUP if setup else "") + _END
    container["command"] = ["sh", "-c", literal(script), "gpujob", *command_of(container)]
    container.pop("args", None)


def _mount(code: Code, pod: PodDraft, container: Object) -> dict[str, str]:
    sources = [
        {"secret": {"name": name, "items": [{"key": PART_KEY, "path": f"{number:02}"}]}}
        for number, name in enumerate(code.part_secrets)
    ]
    parts = {"name": "gpujob-parts", "projected": {"sources": sources}}
    pod.add_volume(parts, {"mountPath": PARTS, "readOnly": True}, [container])
    pod.add_volume({"name": "gpujob-code", "emptyDir": {}}, {"mountPath": CODE}, [container])
    start = join(CODE, container.get("workingDir", "")).rstrip("/") or "/"
    # The runtime would make a folder of the snapshot itself, as root, before it is unpacked.
    if not isabs(container.get("workingDir", "")) or start.startswith(f"{CODE}/"):
        container["workingDir"] = CODE
    return {"GPUJOB_CODE": CODE, "GPUJOB_CODE_PARTS": PARTS, "GPUJOB_START": start}


def tasks_left_out(job: Job, draft: Callable[[str], PodDraft]) -> Iterator[Mistake]:
    """A remark on each task that goes without `code` and `setup`. A plugin may give the command."""
    fields = " and ".join(name for name in ("code", "setup") if getattr(job.spec, name))
    for position, task in enumerate(job.tasks.values() if fields else ()):
        with suppress(InvalidJob):  # A plugin's fault is reported when the pod is made.
            written = job.main_container(task.name)
            if written.get("command") or draft(task.name).containers[0].get("command"):
                continue
            container = ("tasks", position, "template", "spec", "containers", 0)
            path = ("spec", *(() if job.is_short_form else container), "command")
            yield Mistake(path, f"needed for {fields}: {_NO_COMMAND}")
