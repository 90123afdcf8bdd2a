"""Makes a job's document from another job and some changes, as `like` and `rerun` do."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress

import msgspec

from gpujob.api.job import main_container
from gpujob.api.model import InvalidJob, Mistake, Object
from gpujob.api.names import GROUP
from gpujob.api.types.resource import GpuJob
from gpujob.api.types.spec import Spec
from gpujob.api.validation.document import suggestion
from gpujob.api.validation.metadata import as_written
from gpujob.gang.admission.kueue.names import QUEUE_LABEL
from gpujob.sdk.define.functions import calls
from gpujob.sdk.define.option import JobOption
from gpujob.sdk.define.options import job_options

INHERITED_AFTER = f"{GROUP}/inherited-after"
"""An annotation that lasts until submission: the names in `after` that came from a stored job."""

Path = tuple[str, ...]

# What was done to a stored job is not part of what it runs.
_NOT_INHERITED = ("suspend", "request", "run", "firstCommand", "setupRun", "dev")
# In a job with tasks, these belong to each task's main container.
_OF_CONTAINERS = (("spec", "env"), ("spec", "envFrom"))
# The API server's suffixes have no vowels, which tells most of them from a user's words.
_GENERATED = re.compile(r"-[b-df-hj-np-tv-xz24-9]{5}$")
_FIELDS = dict(zip(Spec.__struct_fields__, Spec.__struct_encode_fields__, strict=True))


class Draft:
    """The document of a new job. It starts as a copy of `like`."""

    def __init__(self, like: GpuJob) -> None:
        self._like = like
        self._rules = {option.path: option.rerun for option in job_options()}
        self.document: Object = msgspec.json.decode(msgspec.json.encode(like))
        self.document.pop("status", None)
        self.document["metadata"] = metadata = as_written(self.document["metadata"])
        if like.uid:
            metadata.pop("name", None)
            metadata.setdefault("generateName", f"{_GENERATED.sub('', like.name)}-")
            for field in _NOT_INHERITED:
                self.remove(("spec", field))
            self.remove(("spec", "outputs", "resumeFrom"))

    def unset(self, text: str) -> None:
        """Clear an option or a field of the spec by its name, or one entry of it by `NAME=KEY`."""
        word, has_key, key = text.partition("=")
        name = re.sub("[A-Z]", lambda capital: f"_{capital[0].lower()}", word).replace("-", "_")
        options = {n: o for o in job_options() for n in (o.name, o.flag.replace("-", "_"))}
        option = options.get(name)
        if not option and name not in _FIELDS:
            nearest = suggestion(name, [*options, *_FIELDS])
            raise InvalidJob(Mistake(("unset",), f"there is no flag or field {word}{nearest}"))
        path = option.path if option else ("spec", _FIELDS[name])
        if has_key:
            if not self._remove_entry(path, key, option):
                raise InvalidJob(Mistake(("unset",), f"the job's {word} has no entry {key!r}"))
        elif option:
            self.clear(option)
        else:
            self.remove(path)

    def clear(self, option: JobOption) -> None:
        """Remove what the option would set. A function's own variables are no option's."""

        def is_cleared(entry: Object | str) -> bool:
            if isinstance(entry, str):
                return True
            return bool(option.owns(entry)) and entry.get("name") not in calls.VARIABLES

        self.remove(option.path, is_cleared if option.rerun.adds else None)
        for field in option.implies(None):
            self.remove(tuple(field.split(".")))

    def remove(self, path: Path, chosen: Callable[[Object], bool] | None = None) -> bool:
        """Remove a field, or if it is a list its `chosen` entries. True if anything went."""
        if path == ("spec", "queue"):
            self._leave_kueues_queue()
        went = False
        for holder in self._holders(path):
            old = holder.pop(path[-1], None)
            if chosen and isinstance(old, list) and (kept := [e for e in old if not chosen(e)]):
                holder[path[-1]] = kept
            went = went or holder.get(path[-1]) != old
        if len(path) > 2 and any(holder == {} for holder in self._holders(path)):
            self.remove(path[:-1])  # An empty `stop`, for one, is not the same as none.
        return went

    def apply(self, changes: Object) -> None:
        """Merge in part of a document, by each option's rule. A None in it removes that field."""
        spec, given = self.document["spec"], dict(changes.get("spec", {}))
        if "queue" in given:
            self._leave_kueues_queue()
        if "tasks" in spec and "tasks" not in given:
            variables = {field: given.pop(field) for _, field in _OF_CONTAINERS if field in given}
            for task in spec["tasks"]:
                self._merge(main_container(task["template"]), variables, ("spec",))
        self._note_inherited_after(given.get("after"))
        self._merge(self.document, changes | {"spec": given}, ())

    def _merge(self, old: Object, changes: Object, path: Path) -> None:
        for field, value in changes.items():
            earlier, rule = old.get(field), self._rules.get((*path, field))
            if value is None:
                old.pop(field, None)
            elif isinstance(value, dict) and isinstance(earlier, dict) and (not rule or rule.adds):
                self._merge(earlier, value, (*path, field))
            elif isinstance(value, list) and isinstance(earlier, list) and rule and rule.adds:
                old[field] = _joined(earlier, value, rule.key)
            else:
                old[field] = value

    def _remove_entry(self, path: Path, key: str, option: JobOption | None) -> bool:
        if self.remove((*path, key)):  # It was a mapping.
            return True
        rule = self._rules.get(path)
        if rule and rule.key and self.remove(path, lambda entry: entry.get(rule.key) == key):
            return True
        if option and option.form == "list":  # An entry may also be written as its flag takes it.
            with suppress(ValueError):
                wanted = msgspec.to_builtins(option.parse([key]))
                return self.remove(path, lambda entry: entry in wanted)
        return False

    def _holders(self, path: Path) -> Iterator[Object]:
        """The mappings that hold the field at this path, or could."""
        if path in _OF_CONTAINERS and "tasks" in self.document["spec"]:
            yield from (main_container(task["template"]) for task in self.document["spec"]["tasks"])
            return
        holder = self.document
        for step in path[:-1]:
            if not isinstance(inner := holder.get(step), dict):
                return
            holder = inner
        yield holder

    def _leave_kueues_queue(self) -> None:
        """Drop the label that submission had put in the place of `spec.queue`."""
        spec = self._like.spec
        if self._like.uid and not (spec.queue or spec.tasks or spec.scheduler_name):
            self.remove(("metadata", "labels", QUEUE_LABEL))

    def _note_inherited_after(self, given: object) -> None:
        """Note the predecessors that came from a stored job. Submission drops any that are gone."""
        noted = self._like.metadata.annotations.get(INHERITED_AFTER, "").split(",")
        self.remove(("metadata", "annotations", INHERITED_AFTER))
        entries = given if isinstance(given, list) else []
        anew = [entry.get("job") for entry in entries if isinstance(entry, dict)]
        kept = (entry["job"] for entry in self.document["spec"].get("after", ()))
        inherited = (name for name in kept if self._like.uid or name in noted)
        if names := ",".join(name for name in inherited if name not in anew):
            self.document["metadata"].setdefault("annotations", {})[INHERITED_AFTER] = names


def _joined(old: list[Object], new: list[Object], key: str) -> list[Object]:
    if not key or not all(isinstance(entry, dict) for entry in new):
        return [*old, *(entry for entry in new if entry not in old)]
    # In the old order, since a variable can refer to those before it.
    return list({str(entry.get(key)): entry for entry in (*old, *new)}.values())
