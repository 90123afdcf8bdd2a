"""A pod's status, in the form that a kubelet writes."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from gpujob.local.pki import LOOPBACK

Json = dict[str, Any]


def now() -> str:
    return f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"


@dataclass
class ContainerStatus:
    name: str
    image: str
    sidecar: bool = False
    state: Json = field(default_factory=dict)
    last_state: Json = field(default_factory=dict)
    container_id: str = ""
    restart_count: int = 0
    started: bool = False
    ready: bool = False

    @property
    def waiting_reason(self) -> str | None:
        reason: str | None = self.state.get("waiting", {}).get("reason")
        return reason

    @property
    def succeeded(self) -> bool:
        return bool(self.state.get("terminated", {}).get("exitCode") == 0)

    @property
    def has_run(self) -> bool:
        return bool(self.container_id)

    def wait(self, reason: str, message: str = "") -> None:
        self._change({"waiting": {"reason": reason, "message": message}})

    def run(self, started_at: str) -> None:
        self._change({"running": {"startedAt": started_at}})

    def end(self, code: int, reason: str, message: str, started_at: str | None) -> None:
        ending = {"exitCode": code, "reason": reason, "message": message}
        times = {"startedAt": started_at, "finishedAt": now()}
        self._change({"terminated": {**ending, **times, "containerID": self.container_id}})

    def give_up(self) -> None:
        """End a container that is still waiting when its pod ends."""
        if self.last_state:
            self.state, self.last_state = self.last_state, {}
        else:
            message = "The pod ended before the container had started"
            self.end(137, "ContainerStatusUnknown", message, None)

    def to_json(self) -> Json:
        return {
            "name": self.name,
            "image": self.image,
            "imageID": "",
            "containerID": self.container_id,
            "state": self.state,
            "lastState": self.last_state,
            "restartCount": self.restart_count,
            "started": self.started,
            "ready": self.ready,
        }

    def _change(self, state: Json) -> None:
        if "terminated" in self.state:
            self.last_state = self.state
        self.state, self.started, self.ready = state, False, False


@dataclass
class PodStatus:
    init_containers: Sequence[ContainerStatus]
    containers: Sequence[ContainerStatus]
    start_time: str = field(default_factory=now)
    address: str = ""
    initialized: bool = False
    ended: bool = False  # Every process has gone, and none will start.
    failure: tuple[str, str] | None = None  # A reason and a message, if the node failed the pod.
    _transitions: dict[str, tuple[bool, str]] = field(default_factory=dict)

    @property
    def phase(self) -> str:
        if self.ended:
            succeeded = not self.failure and all(each.succeeded for each in self.containers)
            return "Succeeded" if succeeded else "Failed"
        return "Running" if all(each.has_run for each in self.containers) else "Pending"

    def to_json(self, generation: int) -> Json:
        """Return a strategic merge patch, which leaves the conditions that others own."""
        reason, message = self.failure if self.ended and self.failure else (None, None)
        return {
            "observedGeneration": generation,
            "phase": self.phase,
            "reason": reason,
            "message": message,
            "startTime": self.start_time,
            "hostIP": LOOPBACK,
            "hostIPs": [{"ip": LOOPBACK}],
            **({"podIP": self.address, "podIPs": [{"ip": self.address}]} if self.address else {}),
            "conditions": self._conditions(),
            "initContainerStatuses": [each.to_json() for each in self.init_containers],
            "containerStatuses": [each.to_json() for each in self.containers],
        }

    def _conditions(self) -> list[Json]:
        sidecars = [each for each in self.init_containers if each.sidecar]
        unready = " ".join(each.name for each in (*sidecars, *self.containers) if not each.ready)
        why_unready = "ContainersNotReady", f"containers with unready status: [{unready}]"
        if self.ended:
            why_unready = "PodCompleted" if self.phase == "Succeeded" else "PodFailed", ""
        pending = " ".join(each.name for each in self.init_containers if not each.ready)
        why_pending = "ContainersNotInitialized", f"containers with incomplete status: [{pending}]"
        return [
            self._condition("PodScheduled", True),
            self._condition("PodReadyToStartContainers", bool(self.address) and not self.ended),
            self._condition("Initialized", self.initialized, *why_pending),
            self._condition("ContainersReady", not unready, *why_unready),
            self._condition("Ready", not unready, *why_unready),
        ]

    def _condition(self, kind: str, holds: bool, reason: str = "", message: str = "") -> Json:
        if kind not in self._transitions or self._transitions[kind][0] != holds:
            self._transitions[kind] = holds, now()
        return {
            "type": kind,
            "status": str(holds),
            "lastTransitionTime": self._transitions[kind][1],
            "reason": None if holds else reason,
            "message": None if holds else message,
        }
