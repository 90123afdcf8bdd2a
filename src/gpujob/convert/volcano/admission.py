"""What Volcano's webhooks do to a new job: fill in its defaults, then validate it."""

from collections.abc import Iterator

from gpujob.api.model import InvalidJob, Mistake, Object
from gpujob.api.types.policies import Action
from gpujob.api.validation.document import Path, as_submitted, check_job, without_nulls
from gpujob.api.validation.metadata import was_stored
from gpujob.convert.policies import UNLIMITED
from gpujob.convert.volcano.schema import volcano_schema

# Volcano checks no exit code's action, and on these it merely syncs the job.
_INTERNAL_ACTIONS = ("SyncJob", "EnqueueJob", "SyncQueue", "OpenQueue", "CloseQueue")
_SHORT_FORM = (("spec", "image"), ("spec", "gpus"))


def admit(document: Object) -> tuple[Object, list[Mistake]]:
    """A valid copy of a job, with warnings. Raises `InvalidJob`.

    The defaults go in before anything is checked, so each step passes over what has a wrong shape.
    """
    job = as_submitted(without_nulls(document, volcano_schema()))
    spec = job["spec"] if isinstance(job.get("spec"), dict) else {}
    _fill_defaults(spec)
    internal = list(_replace_internal_actions(spec))
    warnings = [*internal, *_read_iterations(spec), *_choose_claims(spec, document)]
    warnings += _drop_no_root(spec)

    excused = {warning.path for warning in internal}
    excused |= {path for path in _SHORT_FORM if path[-1] not in spec}
    mistakes = [m for m in check_job(job, volcano_schema()) if m.path not in excused]
    if spec["queue"] == "root":
        mistakes.append(Mistake(("spec", "queue"), "the root queue takes no jobs"))
    if mistakes:
        raise InvalidJob(*mistakes)
    return job, warnings


def entries(owner: Object, field: str, path: Path = ("spec",)) -> Iterator[tuple[Path, Object]]:
    """The mappings in a list, with their paths."""
    if isinstance(items := owner.get(field), list):
        for position, item in enumerate(items):
            if isinstance(item, dict):
                yield (*path, field, position), item


def all_policies(spec: Object) -> Iterator[tuple[Path, Object]]:
    yield from entries(spec, "policies")
    for path, task in entries(spec, "tasks"):
        yield from entries(task, "policies", path)


def _fill_defaults(spec: Object) -> None:
    """Fill in the defaults that Volcano's webhook would.

    Minimums are left out: unset, ours come to the same numbers and also follow scaling.
    """
    _drop_zeros(spec, "schedulerName", "queue", "priorityClassName", "minAvailable", "maxRetry")
    spec.setdefault("schedulerName", "volcano")
    spec.setdefault("queue", "default")
    spec.setdefault("maxRetry", 3)
    _drop_zeros(spec.get("networkTopology"), "highestTierName")
    for _, volume in entries(spec, "volumes"):
        _drop_zeros(volume, "volumeClaimName")
    for path, task in entries(spec, "tasks"):
        _drop_zeros(task, "name", "maxRetry", "topologyPolicy")
        task.setdefault("name", f"default{path[-1]}")
        task.setdefault("replicas", 0)
        if task.get("maxRetry") == -1:
            task["maxRetry"] = UNLIMITED
        match task:
            case {"partitionPolicy": {"networkTopology": topology}}:
                _drop_zeros(topology, "highestTierName")
        match task:
            case {"template": {"spec": dict(pod)}}:
                _drop_zeros(pod, "restartPolicy")
                pod.setdefault("restartPolicy", "Always")


def _drop_zeros(owner: object, *fields: str) -> None:
    """Remove those of `fields` that are zero or an empty string.

    Go cannot tell such a value from a field that was left out.
    """
    if isinstance(owner, dict):
        for field in fields:
            if type(owner.get(field)) in (str, int) and not owner[field]:
                del owner[field]


def _replace_internal_actions(spec: Object) -> Iterator[Mistake]:
    for path, policy in all_policies(spec):
        if "exitCode" in policy and (action := policy.get("action")) in _INTERNAL_ACTIONS:
            policy["action"] = Action.IGNORE.value
            yield Mistake((*path, "action"), f"{action} is internal to Volcano, and became Ignore")


def _read_iterations(spec: Object) -> Iterator[Mistake]:
    for path, task in entries(spec, "tasks"):
        _drop_zeros(task.get("dependsOn"), "iteration")
        match task:
            case {"dependsOn": {"iteration": str(word)}} if word not in ("any", "all"):
                task["dependsOn"]["iteration"] = "all"
                message = "Volcano reads anything but any as all, so it became all"
                yield Mistake((*path, "dependsOn", "iteration"), message)


def _drop_no_root(spec: Object) -> Iterator[Mistake]:
    """Remove `--no-root` from the ssh plugin's arguments, with a warning.

    Manifests still pass this flag, which Volcano's ssh plugin once had.
    """
    match spec:
        case {"plugins": {"ssh": list(arguments)}} if "--no-root" in arguments:
            path = ("spec", "plugins", "ssh", arguments.index("--no-root"))
            spec["plugins"]["ssh"] = [other for other in arguments if other != "--no-root"]
            yield Mistake(path, "dropped: Volcano ignores --no-root too; use --ssh-key-file-path")


def _choose_claims(spec: Object, document: Object) -> Iterator[Mistake]:
    """Where a volume has both a claim's spec and the name that Volcano gave it, keep the name.

    Volcano writes the name of each claim that it makes beside the claim's spec.
    """
    if not isinstance(metadata := document.get("metadata"), dict):
        return
    for path, volume in entries(spec, "volumes"):
        name = str(volume.get("volumeClaimName", ""))
        written_back = was_stored(metadata) or name.startswith(f"{metadata.get('name')}-pvc-")
        if name and written_back and volume.pop("volumeClaim", None) is not None:
            message = (
                f"dropped for the existing claim {name}, which is deleted with the job that it "
                "was made for; remove volumeClaimName to get a new claim"
            )
            yield Mistake((*path, "volumeClaim"), message)
