"""The parts of the API's objects that the node reads.

What a pod's types leave out is what the node does not honour: `unhonoured` derives its warnings
from them.
"""

from typing import Any

import msgspec

from gpujob.api.types.resource import Identified, Metadata


class ApiFields(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    pass


class ObjectMeta(Metadata, frozen=True):
    deletion_grace_period_seconds: int | None = None  # Set once deletion has been asked for.


class Object(ApiFields, Identified, frozen=True):
    """Any object, as a record for a watcher."""

    metadata: ObjectMeta


class FieldRef(ApiFields, frozen=True):
    field_path: str
    api_version: str = "v1"


class ResourceFieldRef(ApiFields, frozen=True):
    resource: str
    container_name: str = ""
    divisor: str = "1"


class Reference(ApiFields, frozen=True):
    """A ConfigMap or a Secret, or one key of it."""

    name: str = ""
    key: str = ""
    optional: bool = False


class ValueFrom(ApiFields, frozen=True):
    field_ref: FieldRef | None = None
    resource_field_ref: ResourceFieldRef | None = None
    config_map_key_ref: Reference | None = None
    secret_key_ref: Reference | None = None


class EnvVar(ApiFields, frozen=True):
    name: str
    value: str = ""
    value_from: ValueFrom | None = None


class EnvFrom(ApiFields, frozen=True):
    prefix: str = ""
    config_map_ref: Reference | None = None
    secret_ref: Reference | None = None


class VolumeFile(ApiFields, frozen=True):
    """One file of a volume."""

    path: str
    key: str = ""
    mode: int | None = None
    field_ref: FieldRef | None = None
    resource_field_ref: ResourceFieldRef | None = None


class FileSource(ApiFields, frozen=True):
    """A ConfigMap, Secret or downward API volume, or such a part of a projected one."""

    name: str = ""
    secret_name: str = ""
    optional: bool = False
    items: tuple[VolumeFile, ...] = ()
    default_mode: int | None = None


class Projection(ApiFields, frozen=True):
    config_map: FileSource | None = None
    secret: FileSource | None = None
    downward_api: FileSource | None = msgspec.field(default=None, name="downwardAPI")


class Projected(ApiFields, frozen=True):
    sources: tuple[Projection, ...] | None = None
    default_mode: int | None = None


class EmptyDir(ApiFields, frozen=True):
    medium: str = ""
    size_limit: str = ""  # Like a container's limits, it is not enforced.


class HostPath(ApiFields, frozen=True):
    path: str
    type: str = ""


class ClaimSource(ApiFields, frozen=True):
    claim_name: str
    read_only: bool = False


class PodVolume(Projection, frozen=True, kw_only=True):
    """A pod's volume. With no source that the node knows, it is an empty, read-only folder."""

    name: str
    projected: Projected | None = None
    empty_dir: EmptyDir | None = None
    ephemeral: dict[str, Any] | None = None
    host_path: HostPath | None = None
    persistent_volume_claim: ClaimSource | None = None


class VolumeMount(ApiFields, frozen=True):
    name: str
    mount_path: str
    sub_path: str = ""
    sub_path_expr: str = ""
    read_only: bool = False


class Exec(ApiFields, frozen=True):
    command: tuple[str, ...] = ()


class Header(ApiFields, frozen=True):
    name: str
    value: str


class HttpGet(ApiFields, frozen=True):
    port: int | str
    path: str = "/"
    scheme: str = "HTTP"
    http_headers: tuple[Header, ...] = ()


class TcpSocket(ApiFields, frozen=True):
    port: int | str


class Sleep(ApiFields, frozen=True):
    seconds: int


class Handler(ApiFields, frozen=True):
    """What a probe or a hook does. With none that the node knows, it succeeds."""

    exec: Exec | None = None
    http_get: HttpGet | None = None
    tcp_socket: TcpSocket | None = None
    sleep: Sleep | None = None


class Probe(Handler, frozen=True):
    initial_delay_seconds: int = 0
    timeout_seconds: int = 1
    period_seconds: int = 10
    success_threshold: int = 1
    failure_threshold: int = 3


class Lifecycle(ApiFields, frozen=True):
    pre_stop: Handler | None = None


class ContainerPort(ApiFields, frozen=True):
    container_port: int
    name: str = ""
    protocol: str = "TCP"


class Resources(ApiFields, frozen=True):
    limits: dict[str, str] = {}
    requests: dict[str, str] = {}


class ContainerSpec(ApiFields, frozen=True):
    name: str
    image: str = ""
    command: tuple[str, ...] = ()
    args: tuple[str, ...] = ()
    working_dir: str = ""
    env: tuple[EnvVar, ...] = ()
    env_from: tuple[EnvFrom, ...] = ()
    ports: tuple[ContainerPort, ...] = ()
    resources: Resources = Resources()
    volume_mounts: tuple[VolumeMount, ...] = ()
    restart_policy: str = ""
    stdin: bool = False
    stdin_once: bool = False
    tty: bool = False
    readiness_probe: Probe | None = None
    liveness_probe: Probe | None = None
    startup_probe: Probe | None = None
    lifecycle: Lifecycle = Lifecycle()
    termination_message_path: str = "/dev/termination-log"
    termination_message_policy: str = "File"


class HostAlias(ApiFields, frozen=True):
    ip: str
    hostnames: tuple[str, ...] = ()


class DnsConfig(ApiFields, frozen=True):
    searches: tuple[str, ...] = ()


class PodSpec(ApiFields, frozen=True):
    containers: tuple[ContainerSpec, ...]
    init_containers: tuple[ContainerSpec, ...] = ()
    volumes: tuple[PodVolume, ...] = ()
    node_name: str = ""
    hostname: str = ""
    subdomain: str = ""
    host_aliases: tuple[HostAlias, ...] = ()
    dns_config: DnsConfig = DnsConfig()
    service_account_name: str = ""
    restart_policy: str = "Always"
    termination_grace_period_seconds: int = 30
    active_deadline_seconds: int | None = None


class PodCondition(ApiFields, frozen=True):
    type: str
    status: str


class StoredPodStatus(ApiFields, frozen=True):
    phase: str = "Pending"
    pod_ip: str = msgspec.field(default="", name="podIP")
    conditions: tuple[PodCondition, ...] = ()


class Pod(Object, frozen=True):
    spec: PodSpec
    status: StoredPodStatus = StoredPodStatus()
    unhonoured: tuple[str, ...] = ()  # Ours, not the API's: the fields that were left out.

    @property
    def owner(self) -> str:
        """The UID of the pod's job, or its own if it has none."""
        return next((owner.uid for owner in self.metadata.owner_references), self.uid)

    @property
    def is_leaving(self) -> bool:
        return self.metadata.deletion_grace_period_seconds is not None


class ServiceSpec(ApiFields, frozen=True):
    selector: dict[str, str] = {}
    cluster_ip: str = msgspec.field(default="", name="clusterIP")
    publish_not_ready_addresses: bool = False


class Service(Object, frozen=True):
    spec: ServiceSpec


class PersistentVolumeClaim(Object, frozen=True):
    spec: dict[str, Any]  # Whole, because it is stored for later clusters.

    @property
    def volume_name(self) -> str:
        return str(self.spec.get("volumeName", ""))
