"""Where a job's pods go and how large they are, which may change while it is suspended.

Only a rule on the whole job sees the status, and only a rule on a task sees its earlier self. So
the job's rules guard the movable fields, and a task's rule guards the rest of its template.
"""

from collections.abc import Iterable

from gpujob.api.types.spec import Editable, fields_marked
from gpujob.api.types.status import Phase
from gpujob.api.validation.core_types import core_schema
from gpujob.api.validation.rules import Rule

OF_SHORT_FORM = fields_marked(Editable.WHILE_SUSPENDED)
_OF_POD = ("nodeSelector", "tolerations", "affinity", "resources")
_CONTAINERS = ("containers", "initContainers")
# The fields of a pod that the rules leave out, since CEL cannot see a map of quantities. Admission
# refuses any overhead but the runtime class's.
_UNSEEN = ("overhead",)

_SUSPEND_FIRST = (
    "can change only while the job is suspended and its pods have stopped: suspend it first"
)
# Judged by the old object, so that one write may move the job and resume it.
_IS_SUSPENDED = (
    "oldSelf.spec.?suspend.orValue(false)"
    f" && oldSelf.?status.?phase.orValue('{Phase.ABORTED}') == '{Phase.ABORTED}'"
)
# A write that changes the phase is of the status, and so can skip a costly look at the spec.
_IS_NEW_PHASE = "[dyn(self.?status.?phase)] != [dyn(oldSelf.?status.?phase)]"


def unchanged(view: str) -> str:
    """CEL: the view, in which @ is the object, is the same before and after."""
    return f"{view.replace('@', 'self')} == {view.replace('@', 'oldSelf')}"


def new_run(spec: str) -> str:
    """CEL: the write starts a new run of the short form, which keeps none of the old pods."""
    is_same = unchanged(f"{spec}.?run.orValue(0)")
    return f"!has({spec.replace('@', 'self')}.tasks) && !({is_same})"


def listed(owner: str, fields: Iterable[str]) -> str:
    """CEL: these fields as a list, whose comparison has a cost that the server can bound."""
    return f"[{', '.join(f'dyn({owner}.?{field})' for field in fields)}]"


def _pod_view(pod: str, of_pod: Iterable[str], of_container: Iterable[str]) -> str:
    each = listed("c", of_container)
    kinds = (f"has({pod}.{kind}) ? {pod}.{kind}.map(c, {each}) : []" for kind in _CONTAINERS)
    return f"[[{listed(pod, of_pod)}], {', '.join(kinds)}]"


def _fields_but(core_type: str, *others: str) -> list[str]:
    return [name for name in core_schema(core_type)["properties"] if name not in others]


_MOVABLE_VIEW = _pod_view("t.template.spec", _OF_POD, ["resources"])
_FROZEN_VIEW = _pod_view(
    "@.template.spec",
    _fields_but("PodSpec", *_OF_POD, *_CONTAINERS, *_UNSEEN),
    _fields_but("Container", "resources"),
)

JOB_RULES = [
    *(
        Rule(
            f"spec.{field}",
            _SUSPEND_FIRST,
            f"{unchanged(listed('@.spec', [field]))} || {_IS_SUSPENDED} || {new_run('@.spec')}",
        )
        for field in OF_SHORT_FORM
    ),
    Rule(
        "spec.tasks",
        f"a template's nodeSelector, tolerations, affinity and resources {_SUSPEND_FIRST}",
        f"!has(self.spec.tasks) || {_IS_NEW_PHASE} || !has(oldSelf.spec.tasks)"
        f" || {unchanged(f'@.spec.tasks.map(t, {_MOVABLE_VIEW})')} || {_IS_SUSPENDED}",
    ),
]

TEMPLATE_RULE = Rule(
    "template",
    "cannot be changed after the job is created, but for a suspended job's nodeSelector, "
    "tolerations, affinity and resources",
    f"{unchanged('@.template')} || has(self.template.spec)"
    f" && {unchanged(listed('@.template', ['metadata']))} && {unchanged(_FROZEN_VIEW)}",
)
