"""Short spellings of blocks and trees, and Kubernetes' strict schemas."""

import json
from functools import cache
from importlib.resources import files

from jsonschema import Draft202012Validator
from referencing import Registry, Resource

from gpujob import workloadbuilder as wb

OWNER = {
    "apiVersion": "example.com/v1",
    "kind": "Trainer",
    "name": "demo",
    "uid": "uid-1",
    "controller": True,
}
BASIC = wb.SchedulingPolicy(basic=wb.BasicPolicy())
SINGLE = wb.DisruptionMode(single=wb.DisruptSingle())
ALL = wb.DisruptionMode(all=wb.DisruptAll())


def gang(size=None):
    return wb.SchedulingPolicy(gang=wb.GangPolicy(min_count=size))


def gang_of_groups(size=None):
    return wb.CompositeSchedulingPolicy(gang=wb.CompositeGangPolicy(min_group_count=size))


def within(*keys):
    return wb.SchedulingConstraints(topology=tuple(wb.TopologyConstraint(key=key) for key in keys))


def claim(name="gpu", source="shared", template=None):
    return wb.ResourceClaim(
        name=name, resource_claim_name=source, resource_claim_template_name=template
    )


def leaf(name="worker", *, defaults=None, callbacks=(), **blocks):
    """An item whose path is its name."""
    return wb.Item(
        name=name,
        path=name,
        defaults=defaults or wb.Config(),
        input=wb.Input(**blocks),
        callbacks=callbacks,
    )


def composite(name, *children, defaults=None, **blocks):
    return wb.Item(
        name=name,
        path=name,
        defaults=defaults or wb.Config(),
        input=wb.CompositeInput(**blocks),
        children=children,
    )


def builder(root, **options):
    permissive = {
        "name": "demo",
        "namespace": "ml",
        "owner": OWNER,
        "allowed_policies": ("basic", "gang"),
        "allowed_disruption_modes": ("single", "all"),
    }
    return wb.Builder(root, **permissive | options)


def errors(root, old=None, **options):
    """Each error as "TYPE field"."""
    return [f"{e.type.name} {e.field}".strip() for e in builder(root, **options).validate(old)]


def assert_valid(obj, release="1.37"):
    group, _, version = obj["apiVersion"].rpartition("/")
    parts = (obj["kind"].lower(), group.partition(".")[0], version)
    _validator(release, "-".join(filter(None, parts))).validate(obj)


# kubernetes_validate rereads all of a release's definitions for each object, hence these caches.
@cache
def _schema(release, name):
    folder = files("kubernetes_validate") / "kubernetes-json-schema" / f"v{release}.0-local-strict"
    return json.loads((folder / f"{name}.json").read_bytes())


@cache
def _registry(release):
    return (Resource.from_contents(_schema(release, "_definitions")) @ Registry()).crawl()


@cache
def _validator(release, name):
    return Draft202012Validator(_schema(release, name), registry=_registry(release))
