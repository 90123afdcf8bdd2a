"""A controller that gives each labelled ConfigMap a Secret with a random password.

    python examples/runtime/passwords.py &
    kubectl create configmap db
    kubectl label configmap db example.com/password=true
    kubectl get secret db

Delete the Secret, and a new one appears. Delete the ConfigMap, and the Secret goes with it.
"""

import logging
import secrets
import sys

import msgspec

from gpujob.kube import CONFIG_MAPS, SECRETS, KubeError, Unreachable, connect
from gpujob.runtime import Controller, Informer, Key, Owner, Watcher, owned_by, run_until_signalled

LABEL = "example.com/password"


class Reference(Owner, frozen=True):
    controller: bool = False


class Metadata(msgspec.Struct, frozen=True, rename="camel"):
    """All that this controller reads of either kind, and so all that it keeps in memory."""

    namespace: str
    name: str
    uid: str
    resource_version: str
    deletion_timestamp: str | None = None
    owner_references: tuple[Reference, ...] = ()

    @property
    def owner(self) -> Owner | None:
        return next((owner for owner in self.owner_references if owner.controller), None)


class Object(msgspec.Struct):
    metadata: Metadata


def decode(data: msgspec.Raw) -> Metadata:
    return msgspec.json.decode(data, type=Object).metadata


def secret_for(config_map: Metadata) -> dict[str, object]:
    owner = Reference("v1", "ConfigMap", config_map.name, config_map.uid, controller=True)
    return {
        "metadata": {
            "namespace": config_map.namespace,
            "name": config_map.name,
            "labels": {LABEL: "true"},
            "ownerReferences": [owner],
        },
        "stringData": {"password": secrets.token_urlsafe()},
    }


async def main() -> None:
    async with connect() as client:
        config_maps, passwords = (
            Informer(
                Watcher(client, kind, decode, namespace=client.namespace, label_selector=LABEL)
            )
            for kind in (CONFIG_MAPS, SECRETS)
        )

        async def reconcile(key: Key) -> None:
            config_map = config_maps.store.get(key)
            if config_map is None or config_map.deletion_timestamp or passwords.store.get(key):
                return
            try:
                secret = await client.create(SECRETS, secret_for(config_map), into=Object)
            except Unreachable:
                controller.resync(key, passwords)  # The Secret may exist all the same.
                raise
            # Otherwise the next pass could find no Secret in the store, and try to make another.
            controller.expect(key, passwords, secret.metadata.resource_version)
            print(f"made a password for {key}", flush=True)

        related = [(passwords, owned_by(CONFIG_MAPS))]
        controller = Controller(reconcile, config_maps, related=related)
        await controller.run()


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO)
    try:
        run_until_signalled(main())
    except KubeError as error:
        sys.exit(f"error: {error}")
