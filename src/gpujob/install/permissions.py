"""What the controller and its users may do. The chart reads a generated copy of these tables."""

from gpujob.api.model import Object
from gpujob.api.names import GROUP, PLURAL
from gpujob.gang import ADMISSIONS, BACKENDS

_READ = "get list watch"
_WATCH = "list watch"
_OWN = "get create patch delete"


def _rule(group: str, resources: str, verbs: str) -> Object:
    return {"apiGroups": [group], "resources": resources.split(), "verbs": verbs.split()}


def _serve(group: str, plural: str, verbs: str) -> list[Object]:
    return [
        _rule(group, plural, verbs),
        # Where OwnerReferencesPermissionEnforcement is on, blockOwnerDeletion needs the second.
        _rule(group, f"{plural}/status {plural}/finalizers", "update"),
    ]


_GANGS = {
    name: [_rule(*permission) for permission in backend.permissions]
    for name, backend in BACKENDS.items()
    if backend.permissions
}

# Both tables are keyed by what calls for the rules: see `features`.
NAMESPACED: dict[str, list[Object]] = {
    "always": [
        _rule("", "pods", f"{_READ} create patch delete"),
        _rule("", "pods/log resourcequotas", "get"),
        # To hear the supervisors of a job that restarts in place. Kubernetes 1.35 asks for both.
        _rule("", "pods/portforward", "get create"),
        _rule("", "events", "list create"),
        _rule("", "persistentvolumeclaims", "get create"),
        _rule("", "configmaps", f"{_WATCH} {_OWN}"),
        _rule("", "secrets services", _OWN),  # No Secret is ever listed, or cached.
        _rule("resource.k8s.io", "resourceclaims resourceclaimtemplates", "get"),
        _rule("networking.k8s.io", "networkpolicies", _OWN),
        *(_rule(*permission) for system in ADMISSIONS for permission in system.permissions),
    ],
    "kind=gpujob": _serve(GROUP, PLURAL, f"{_WATCH} delete"),
    "kind=volcano": [
        *_serve("batch.volcano.sh", "jobs", f"{_WATCH} patch delete"),
        _rule("bus.volcano.sh", "commands", f"{_WATCH} delete"),
    ],
    "gang=auto": [rule for rules in _GANGS.values() for rule in rules],
    **{f"gang={name}": rules for name, rules in _GANGS.items()},
}
CLUSTER_SCOPED: dict[str, list[Object]] = {
    "always": [
        _rule("", "nodes", "get list"),
        _rule("resource.k8s.io", "deviceclasses resourceslices", "list"),
        _rule("scheduling.k8s.io", "priorityclasses", "get"),
    ],
    "kind=volcano": [_rule("scheduling.volcano.sh", "queues", "get")],
}

LEASE = "gpujob-controller"
ELECTION = [
    _rule("coordination.k8s.io", "leases", "create"),  # RBAC cannot limit a create by name.
    _rule("coordination.k8s.io", "leases", f"{_WATCH} update") | {"resourceNames": [LEASE]},
]

# Keyed by the built-in role that takes them in. Kubernetes passes view on to edit and admin.
# Nobody gets to write the status, which is all that the controller remembers.
USERS = {
    "view": [_rule(GROUP, f"{PLURAL} {PLURAL}/status", _READ)],
    "edit": [_rule(GROUP, PLURAL, f"{_READ} create update patch delete deletecollection")],
}


def features(kinds: list[str], gang: str) -> list[str]:
    return ["always", *(f"kind={kind}" for kind in kinds), f"gang={gang}"]
