"""The GpuJob that a converter builds, which remembers where each part came from."""

from gpujob.api import names
from gpujob.api.model import InvalidJob, Object
from gpujob.api.validation.core_types import core_schema
from gpujob.api.validation.document import Path
from gpujob.api.validation.metadata import METADATA, as_written, was_stored
from gpujob.convert import policies, templates
from gpujob.convert.base import Conversion
from gpujob.convert.fields import ANYTHING, Fields, Findings

_QUEUE_ANNOTATION = "scheduling.volcano.sh/queue-name"
_TASK_ORDER = (
    "name",
    "replicas",
    "partitionPolicy",
    "dependsOn",
    "minAvailable",
    "maxRetry",
    "policies",
    "scheduling",
)


class JobDraft:
    def __init__(self, document: Object) -> None:
        self.findings = Findings()
        self.metadata, self.source = self.open(document, ())
        metadata = document.get("metadata")
        self.was_stored = isinstance(metadata, dict) and was_stored(metadata)
        self.spec: Object = {}
        self.tasks: list[Object] = []
        self.retries = 0
        self.origins: dict[Path, Path] = {("spec", "tasks"): ("spec",)}
        if queue := self.metadata.get("annotations", {}).get(_QUEUE_ANNOTATION):
            self.set("queue", queue, ("metadata", "annotations", _QUEUE_ANNOTATION))

    def open(self, document: Object, path: Path) -> tuple[Object, Fields]:
        """An object's metadata and its spec."""
        root = Fields(document, path, self.findings)
        for name in ("apiVersion", "kind", "status"):
            root.take(name, ANYTHING)
        return as_written(root.take("metadata", METADATA, {})), root.child("spec", required=True)

    def set(self, field: str, value: object, origin: Path) -> None:
        self.spec[field] = value
        self.origins["spec", field] = origin

    def copy(self, source: Fields, name: str, schema: Object, field: str = "") -> None:
        """Carry a field over, unless it is absent, false or empty."""
        value = source.take(name, schema)
        if value not in (None, "", {}) and value is not False:
            self.set(field or name, value, (*source.path, name))

    def use(self, plugin: str, origin: Path, *arguments: str) -> None:
        given = self.spec.setdefault("plugins", {}).setdefault(plugin, [])
        for argument in arguments:
            self.origins["spec", "plugins", plugin, len(given)] = origin
            given.append(argument)
        self.origins["spec", "plugins", plugin] = origin

    def add_task(self, name: str, replicas: int, holder: Fields) -> Object:
        """Add a task with the `template` of `holder`, and return it.

        A faulty template is noted and gets a stand-in, so that further mistakes are still found.
        """
        path = (*holder.path, "template")
        schema = core_schema("PodTemplateSpec") | {"required": ["spec"]}
        template = holder.take("template", schema, required=True)
        if template and not template["spec"]["containers"]:
            holder.refuse("template", "a pod needs at least one container")
        if not (template and template["spec"]["containers"]):
            template = {"spec": {"containers": [{"name": "main"}]}}
        self.findings.warnings += templates.own_groups(template, path)
        self.findings.warnings += templates.missing_labels(template, path)
        task = {"name": name, "replicas": replicas, "template": template}
        self.origins["spec", "tasks", len(self.tasks)] = holder.path
        self.tasks.append(task)
        return task

    def trace(self, task: Object, part: Path, origin: Path) -> None:
        """Note where a part of a task came from."""
        position = next(n for n, other in enumerate(self.tasks) if other is task)
        self.origins["spec", "tasks", position, *part] = origin

    def finish(self) -> Conversion:
        """The converted job with its warnings. Raises `InvalidJob` with every mistake found."""
        if mistakes := self.findings.all_mistakes():
            raise InvalidJob(*mistakes)
        spec = self.spec | {"tasks": self.tasks}
        policies.settle(spec, self.retries)
        spec["tasks"] = [_tidy(task) for task in spec.pop("tasks")]
        header = {"apiVersion": names.API_VERSION, "kind": names.KIND, "metadata": self.metadata}
        warnings = list(dict.fromkeys(self.findings.warnings))
        return Conversion(header | {"spec": spec}, warnings, self.origins)


def _tidy(task: Object) -> Object:
    """The task without its defaults, and in the order in which a person would write it."""
    template = task["template"]
    if template["spec"].get("restartPolicy") == "Never":
        del template["spec"]["restartPolicy"]
    if metadata := {key: value for key, value in template.pop("metadata", {}).items() if value}:
        template = {"metadata": metadata, **template}
    if task["replicas"] == 1:
        del task["replicas"]
    first = {key: task[key] for key in _TASK_ORDER if key in task}
    return first | task | {"template": template}
