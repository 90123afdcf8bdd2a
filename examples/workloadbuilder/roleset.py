"""A RoleSet controller adopts workloadbuilder: a parent with one child group for each role.

    python roleset.py roleset.yaml [PREVIOUS.yaml]

prints the objects that the controller would create, in order, or what the user got wrong.
"""

import sys
from pathlib import Path
from typing import Any

import msgspec
import yaml

from gpujob import workloadbuilder as wb

# 1. Embed the blocks in your own API. Any layout or subset will do.


class RoleScheduling(msgspec.Struct, frozen=True, rename="camel"):
    scheduling_policy: wb.SchedulingPolicy | None = None
    scheduling_constraints: wb.SchedulingConstraints | None = None
    disruption_mode: wb.DisruptionMode | None = None


class SetScheduling(msgspec.Struct, frozen=True, rename="camel"):
    scheduling_policy: wb.CompositeSchedulingPolicy | None = None
    scheduling_constraints: wb.SchedulingConstraints | None = None


class Role(msgspec.Struct, frozen=True):
    name: str
    image: str
    replicas: int = 1
    scheduling: RoleScheduling = RoleScheduling()


class Spec(msgspec.Struct, frozen=True):
    roles: tuple[Role, ...]
    scheduling: SetScheduling = SetScheduling()


class Metadata(msgspec.Struct, frozen=True):
    name: str
    namespace: str
    uid: str


class RoleSet(msgspec.Struct, frozen=True):
    metadata: Metadata
    spec: Spec


# 2. Describe an object as a tree: what the user wrote, where, and what applies otherwise.

GANG = wb.Config(scheduling_policy=wb.SchedulingPolicy(gang=wb.GangPolicy()))


def tree(spec: Spec) -> wb.Item:
    roles = [
        wb.Item(
            name=role.name,
            path=f"spec.roles[{index}].scheduling",
            defaults=GANG,
            input=wb.Input(**msgspec.structs.asdict(role.scheduling)),
            callbacks=[wb.default_min_count(role.replicas)],
        )
        for index, role in enumerate(spec.roles)
    ]
    return wb.Item(
        name="all-roles",
        path="spec.scheduling",
        defaults=GANG,
        input=wb.CompositeInput(**msgspec.structs.asdict(spec.scheduling)),
        callbacks=[wb.default_min_count(len(roles))],
        children=roles,
    )


# 3. Say who owns the objects and which options you support.


def owner(roleset: RoleSet) -> dict[str, Any]:
    return {
        "apiVersion": "example.com/v1",
        "kind": "RoleSet",
        "name": roleset.metadata.name,
        "uid": roleset.metadata.uid,
        "controller": True,
    }


def builder_for(roleset: RoleSet) -> wb.Builder:
    return wb.Builder(
        tree(roleset.spec),
        name=roleset.metadata.name,
        namespace=roleset.metadata.namespace,
        owner=owner(roleset),
        allowed_policies={"basic", "gang"},
        allowed_disruption_modes={"single", "all"},
    )


# 4. Create the Workload, then the groups, then the pods that name them.


def objects(roleset: RoleSet, builder: wb.Builder) -> list[dict[str, Any]]:
    groups = builder.groups(lambda template: f"{roleset.metadata.name}-{template}")
    by_template = {group["spec"]["workloadRef"]["templateName"]: group for group in groups}
    pods = [
        {
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {
                "name": f"{roleset.metadata.name}-{role.name}-{index}",
                "namespace": roleset.metadata.namespace,
                "ownerReferences": [owner(roleset)],
            },
            "spec": {
                "containers": [{"name": role.name, "image": role.image}],
                **wb.pod_link(by_template[role.name]),
            },
        }
        for role in roleset.spec.roles
        for index in range(role.replicas)
    ]
    return [builder.workload(), *groups, *pods]


def read(path: str) -> RoleSet:
    return msgspec.yaml.decode(Path(path).read_bytes(), type=RoleSet)


def main(path: str, previous: str | None = None) -> None:
    roleset = read(path)
    builder = builder_for(roleset)
    if errors := builder.validate(tree(read(previous).spec) if previous else None):
        sys.exit("\n".join(map(str, errors)))
    yaml.safe_dump_all(objects(roleset, builder), sys.stdout, sort_keys=False)


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    main(*sys.argv[1:])
