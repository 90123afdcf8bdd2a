"""The builder: validate a tree, compile it once, and make groups from its templates."""

from collections.abc import Callable, Collection, Mapping
from copy import deepcopy
from functools import cached_property
from typing import Any, Literal, Self

from gpujob.workloadbuilder.errors import BuildError, ErrorType, FieldError
from gpujob.workloadbuilder.resolution import TreeNode, check_tree, resolve
from gpujob.workloadbuilder.templates import Template, compile_templates, walk_templates
from gpujob.workloadbuilder.tree import Item
from gpujob.workloadbuilder.validation import Validator
from gpujob.workloadbuilder.versions import ApiVersion, current_spec

# Not preemptionPolicy: admission derives a group's from its priority class.
_COPIED_TO_GROUPS = (
    "schedulingPolicy",
    "schedulingConstraints",
    "disruptionMode",
    "resourceClaims",
    "priorityClassName",
    "priority",
)
_NO_ROOT = "there is no root item"
_EXISTING = "a builder over an existing Workload only makes groups"


class Builder:
    """Makes one Workload and its groups, as Kubernetes 1.37 objects in plain dicts.

    `owner` is an owner reference. It is copied to every object, and only building needs it.
    The allow-lists deny whatever they do not name, so that a future option stays opt-in. Turn
    `structural_validation` off only where the API server has already checked the blocks.

    Every result is a fresh copy, which the caller may change.
    """

    def __init__(
        self,
        root: Item | None,
        *,
        name: str,
        namespace: str,
        owner: Mapping[str, Any] | None = None,
        allowed_policies: Collection[Literal["basic", "gang"]] = (),
        allowed_disruption_modes: Collection[Literal["single", "all"]] = (),
        structural_validation: bool = True,
    ) -> None:
        self._root = root
        self._name = name
        self._namespace = namespace
        self._owner = dict(owner) if owner else None
        self._validator = Validator(
            frozenset(allowed_policies), frozenset(allowed_disruption_modes), structural_validation
        )
        self._existing_spec: dict[str, Any] | None = None

    @classmethod
    def from_existing(
        cls, workload: Mapping[str, Any], *, owner: Mapping[str, Any] | None = None
    ) -> Self:
        """A builder that makes groups from someone else's Workload, of any served version."""
        metadata = workload["metadata"]
        builder = cls(
            None, name=metadata["name"], namespace=metadata.get("namespace", ""), owner=owner
        )
        builder._existing_spec = current_spec(workload)
        return builder

    def validate(self, old: Item | None = None) -> list[FieldError]:
        """Everything wrong with the tree, parents first. Pass the previous tree on an update.

        A malformed tree is the controller's fault, and is reported alone.
        """
        if self._existing_spec is not None:
            return [FieldError(ErrorType.INTERNAL, "", _EXISTING)]
        if self._root is None:
            return [FieldError(ErrorType.INVALID, "", _NO_ROOT)]
        try:
            tree = self._tree
        except BuildError as error:
            return [FieldError(ErrorType.INTERNAL, self._root.path, str(error))]
        if old is not None and old.name != self._root.name:
            message = f"the root was named {old.name!r} and is now {self._root.name!r}"
            return [FieldError(ErrorType.INTERNAL, self._root.path, message)]
        return list(self._validator.errors(tree, resolve(old) if old else None))

    def workload(self) -> dict[str, Any]:
        """The Workload. This does not validate: it raises BuildError only if it cannot compile."""
        if self._existing_spec is not None:
            raise BuildError(_EXISTING)
        return self._object(ApiVersion.V1BETA1, "Workload", self._name, self._spec)

    def pod_group(self, template: str, *, name: str, parent: str | None = None) -> dict[str, Any]:
        """A PodGroup from a leaf template at any depth.

        `parent` names its CompositePodGroup, and is required if the template is nested.
        """
        return self._group(self._find(template, composite=False), name, parent)

    def composite_pod_group(
        self, template: str, *, name: str, parent: str | None = None
    ) -> dict[str, Any]:
        """A CompositePodGroup from a composite template. `parent` is as for `pod_group`."""
        return self._group(self._find(template, composite=True), name, parent)

    def groups(self, name_for: Callable[[str], str]) -> list[dict[str, Any]]:
        """One group for each template, linked to its parent, in the order to create them.

        `name_for` turns a template's name into its group's. Composites come first, from the
        root down.
        """
        templates = sorted(self._templates.values(), key=lambda template: not template.composite)
        names = {template.name: name_for(template.name) for template in templates}
        return [
            self._group(t, names[t.name], None if t.parent is None else names[t.parent])
            for t in templates
        ]

    @cached_property
    def _tree(self) -> TreeNode:
        if self._root is None:
            raise BuildError(_NO_ROOT)
        check_tree(self._root)
        return resolve(self._root)

    @cached_property
    def _spec(self) -> dict[str, Any]:
        if self._existing_spec is not None:
            return self._existing_spec
        templates = compile_templates([self._tree])
        return {"controllerRef": _controller_ref(self._owner), **templates}

    @cached_property
    def _templates(self) -> dict[str, Template]:
        return {template.name: template for template in walk_templates(self._spec)}

    def _find(self, name: str, *, composite: bool) -> Template:
        template = self._templates.get(name)
        if template is None or template.composite != composite:
            kind = "composite" if composite else "pod group"
            raise BuildError(f"Workload {self._name!r} has no {kind} template named {name!r}")
        return template

    def _group(self, template: Template, name: str, parent: str | None) -> dict[str, Any]:
        # Unlinked, the group would be scheduled alone while its parent waited for it for ever.
        if template.parent is not None and not parent:
            raise BuildError(
                f"template {template.name!r} is nested in {template.parent!r}, "
                "so its group needs a parent CompositePodGroup"
            )
        fields = template.fields
        spec = {key: fields[key] for key in _COPIED_TO_GROUPS if fields.get(key) is not None}
        spec["workloadRef"] = {"workloadName": self._name, "templateName": template.name}
        if parent:
            spec["parentCompositePodGroupName"] = parent
        if template.composite:
            return self._object(ApiVersion.V1ALPHA3, "CompositePodGroup", name, spec)
        return self._object(ApiVersion.V1BETA1, "PodGroup", name, spec)

    def _object(
        self, version: ApiVersion, kind: str, name: str, spec: dict[str, Any]
    ) -> dict[str, Any]:
        owners = [dict(self._owner)] if self._owner else []
        metadata = {"name": name, "namespace": self._namespace, "ownerReferences": owners}
        return {
            "apiVersion": version.value,
            "kind": kind,
            "metadata": {key: value for key, value in metadata.items() if value},
            "spec": deepcopy(spec),
        }


def _controller_ref(owner: Mapping[str, Any] | None) -> dict[str, str]:
    if owner is None:
        raise BuildError("a Workload needs an owner")
    if missing := {"apiVersion", "kind", "name"} - owner.keys():
        raise BuildError(f"the owner reference lacks {', '.join(sorted(missing))}")
    group, _, _ = owner["apiVersion"].rpartition("/")
    if "/" in group:
        raise BuildError(f"the owner's apiVersion, {owner['apiVersion']!r}, is not group/version")
    reference = {"kind": owner["kind"], "name": owner["name"]}
    return {"apiGroup": group, **reference} if group else reference
