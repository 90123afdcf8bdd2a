"""Hides the values of a job's secret variables in the log lines that go into its status.

A program often prints its token as it fails, as in the URL of a refused request. The status and
the Events are read by more people than the Secret, and outlive the log.
"""

import base64
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace

from msgspec import structs

from gpujob.api.job import Job
from gpujob.api.pods.record import Pod, PodReason
from gpujob.kube import SECRETS, Client, NotFound
from gpujob.lifecycle import Observed

_SHORTEST = 8  # A shorter value, such as `1` or `true`, would match ordinary text.
# A function's Secret also has gpujob's own source, whose lines such as `continue` are no secret.
_OUR_SOURCE = ("GPUJOB_RUNNER", "GPUJOB_REBUILD")


@dataclass(slots=True)
class SecretMask:
    """Reads the job's Secrets once a pod has failed, and holds their values only that long."""

    _keys: dict[str, str] | None = field(default=None, repr=False)  # By value, longest first.

    async def apply(self, client: Client, job: Job, observed: Observed) -> Observed:
        """The same observation, with `<KEY>` wherever a log shows that key's value."""
        status = job.stored.status
        has_failures = any(pod.failure or pod.last_crash for pod in observed.pods)
        if not has_failures or (status and not status.phase.is_active):
            self._keys = None
            return observed
        if self._keys is None:
            self._keys = await _read_keys(client, job)
        if not self._keys:
            return observed
        tails = {uid: mask(text, self._keys) for uid, text in observed.log_tails.items()}
        return replace(observed, pods=[self._pod(pod) for pod in observed.pods], log_tails=tails)

    def _pod(self, pod: Pod) -> Pod:
        if not (pod.failure or pod.last_crash):
            return pod
        failure, last_crash = self._reason(pod.failure), self._reason(pod.last_crash)
        return structs.replace(pod, failure=failure, last_crash=last_crash)

    def _reason(self, reason: PodReason | None) -> PodReason | None:
        return reason and structs.replace(reason, message=mask(reason.message, self._keys or {}))


def mask(text: str, keys: dict[str, str]) -> str:
    """Replace each value by its key. The text is the end of a log, so it may begin inside one."""
    for value, key in keys.items():
        text = text.replace(value, f"<{key}>")
        start = value.find(text[:_SHORTEST]) if len(text) >= _SHORTEST else -1
        if start > 0 and text.startswith(value[start:]):
            text = f"<{key}>{text[len(value) - start :]}"
    return text


async def _read_keys(client: Client, job: Job) -> dict[str, str]:
    """The key of each value in the job's secret variables, or of each line of such a value."""
    keys: dict[str, str] = {}
    for name in set(_secret_names(job)):
        with suppress(NotFound):
            secret = await client.get(SECRETS, name, namespace=job.namespace)
            for key, data in (secret.get("data") or {}).items():
                if key in _OUR_SOURCE:
                    continue
                lines = base64.b64decode(data).decode(errors="replace").splitlines()
                keys |= {line: key for line in map(str.strip, lines) if len(line) >= _SHORTEST}
    return dict(sorted(keys.items(), key=lambda item: -len(item[0])))


def _secret_names(job: Job) -> Iterator[str]:
    for task in job.tasks.values():
        pod = task.template["spec"]
        for container in (*pod["containers"], *pod.get("initContainers", ())):
            for entry in (*container.get("env", ()), *container.get("envFrom", ())):
                match entry:
                    case {"valueFrom": {"secretKeyRef": {"name": str(name)}}}:
                        yield name
                    case {"secretRef": {"name": str(name)}}:
                        yield name
