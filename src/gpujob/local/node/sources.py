"""The contents of ConfigMaps and Secrets."""

import base64

from gpujob.kube import CONFIG_MAPS, SECRETS, Client, NotFound, Resource


class Unavailable(Exception):
    """Something that a pod needs is missing, and may yet appear."""


class Sources:
    """Reads ConfigMaps and Secrets from the server: a cache could be older than the pod."""

    def __init__(self, client: Client, namespace: str) -> None:
        self._client = client
        self._namespace = namespace
        self._read: dict[tuple[Resource, str], dict[str, bytes]] = {}
        self._immutable: set[tuple[Resource, str]] = set()

    def forget_mutable(self) -> None:
        """Read again whatever may have changed. The rest is the bulk, such as a job's code."""
        self._read = {key: data for key, data in self._read.items() if key in self._immutable}

    async def read(self, resource: Resource, name: str, *, optional: bool) -> dict[str, bytes]:
        if (resource, name) not in self._read:
            try:
                found = await self._client.get(resource, name, namespace=self._namespace)
            except NotFound:
                if optional:
                    return {}
                raise Unavailable(f'{resource.kind.lower()} "{name}" not found') from None
            if found.get("immutable"):
                self._immutable.add((resource, name))
            text = found.get("data", {}) if resource is CONFIG_MAPS else {}
            encoded = found.get("data" if resource is SECRETS else "binaryData", {})
            self._read[resource, name] = {
                **{key: value.encode() for key, value in text.items()},
                **{key: base64.b64decode(value or "") for key, value in encoded.items()},
            }
        return self._read[resource, name]
