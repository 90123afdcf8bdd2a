"""What stacks and `spec.stop` put in front of a pod's command."""

from collections.abc import Iterator
from functools import cache
from importlib.resources import files

import msgspec

from gpujob.api import names
from gpujob.api.draft import PodDraft, SideObject, literal
from gpujob.api.facts.hooks import interpreter, is_python, reports_stalls, why_no_hook
from gpujob.api.job import Job
from gpujob.api.model import Object
from gpujob.api.types.recovery import Fallback, InPlace
from gpujob.inpod.supervisor import protocol
from gpujob.inpod.supervisor.protocol import HOOK_FOLDER
from gpujob.manifests import supervision
from gpujob.plugins.edits import set_env

_REQUEST_FOLDER = "/etc/gpujob-stacks"
_REQUEST_FILE = "request"
_BARE = ("-E", "-s", "-S", "-c")
# A variable in the pod would replace the image's PYTHONPATH. Python changes its own environment
# and ignores two signals, and the command must inherit neither.
_EXEC = """\
import sys
sys.path = [entry for entry in sys.path if entry]
import os, signal
entries = open("/proc/self/environ", "rb").read().split(b"\\0")
env = dict(entry.partition(b"=")[::2] for entry in entries if entry)
{}
for number in signal.SIGPIPE, signal.SIGXFSZ: signal.signal(number, signal.SIG_DFL)
try: os.execvpe(sys.argv[1], sys.argv[1:], env)
except OSError as error: os.write(2, ('exec: "%s": %s\\n' % (sys.argv[1], error.strerror)).encode())
os._exit(128)
"""
_ADD_PATH_IN_PYTHON = _EXEC.format(
    f'env[b"PYTHONPATH"] = b":".join(filter(None, [b"{HOOK_FOLDER}", env.get(b"PYTHONPATH")]))'
)
_ADD_PATH_IN_SHELL = f'export PYTHONPATH="{HOOK_FOLDER}${{PYTHONPATH:+:$PYTHONPATH}}"; exec "$@"'
_SUPERVISE = _EXEC.format(f"""\
sys.path.append("{protocol.PROGRAM_FOLDER}")
try: from {protocol.PACKAGE}.once import main
except (ImportError, SyntaxError, TypeError): main = None
if main and sys.version_info >= (3, 9): main()
NO_PYTHON""")
_FIND_PYTHON = (
    f"for p in python3 python; do command -v $p >/dev/null && exec $p {' '.join(_BARE)} "
    '"$0" "$@"; done; NO_PYTHON; exec "$@"'
)
_NO_PYTHON = "gpujob: spec.stop needs Python 3.9 or later, so only the command will get SIGTERM"


def wrap(job: Job, pod: PodDraft, in_place: InPlace | None) -> None:
    """Runs after `supervision.wrap`, whose supervisor then has the duties."""
    stop, container = job.spec.stop, pod.containers[0]
    if stop and stop.grace_seconds is not None:
        pod.spec["terminationGracePeriodSeconds"] = stop.grace_seconds
    has_no_python = in_place and in_place.fallback == Fallback.NO_PYTHON
    if why_no_hook(job, pod.task.name) or has_no_python or not container.get("command"):
        return
    duties: Object = {"signal": stop.signal} if stop else {}
    if reports_stalls(job, pod.task.name):
        duties["request"] = f"{_REQUEST_FOLDER}/{_REQUEST_FILE}"
        field = {"fieldPath": f"metadata.annotations['{names.STACKS_REQUEST_ANNOTATION}']"}
        source = {"downwardAPI": {"items": [{"path": _REQUEST_FILE, "fieldRef": field}]}}
        _mount(pod, "gpujob-stacks", source, _REQUEST_FOLDER)
    if duties:
        set_env([container], {protocol.DUTIES_VARIABLE: msgspec.json.encode(duties).decode()})
        if names.ORDER_ANNOTATION not in pod.annotations:
            _supervise(job, pod)
    _mount(pod, "gpujob-hook", {"configMap": {"name": _hook_name(job)}}, HOOK_FOLDER)
    _prepend(container, [*_BARE, _ADD_PATH_IN_PYTHON], ["-c", _ADD_PATH_IN_SHELL, "gpujob"])


def objects(job: Job) -> Iterator[SideObject]:
    if not (hooked := [task for task in job.tasks if not why_no_hook(job, task)]):
        return
    metadata = {"name": _hook_name(job)}
    yield SideObject(
        {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": _hook()}
    )
    has_duties = job.spec.stop or any(reports_stalls(job, task) for task in hooked)
    if has_duties and not any(supervision.objects(job)):
        yield supervision.program(job)


def _supervise(job: Job, pod: PodDraft) -> None:
    """Without a fit Python, the command runs as it is."""
    source = {"projected": {"sources": [supervision.program_source(job)]}}
    _mount(pod, "gpujob-supervisor", source, protocol.PROGRAM_FOLDER)
    complains = job.spec.stop is not None
    program = _SUPERVISE.replace("NO_PYTHON", f'os.write(2, b"{_NO_PYTHON}\\n")' * complains)
    script = _FIND_PYTHON.replace("NO_PYTHON", f"echo '{_NO_PYTHON}' >&2" if complains else ":")
    _prepend(pod.containers[0], [*_BARE, program], ["-c", script, program])


def _prepend(container: Object, for_python: list[str], for_shell: list[str]) -> None:
    program = interpreter(container["command"]) or "sh"
    words = for_python if is_python(program) else for_shell
    container["command"] = [program, *map(literal, words), *container["command"]]


def _mount(pod: PodDraft, name: str, source: Object, folder: str) -> None:
    mount = {"mountPath": folder, "readOnly": True}
    pod.add_volume({"name": name, **source}, mount, pod.containers[:1])


def _hook_name(job: Job) -> str:
    return f"{job.name}-hook"


@cache
def _hook() -> dict[str, str]:
    name = "sitecustomize.py"
    return {name: files("gpujob.inpod.hook").joinpath(name).read_text()}
