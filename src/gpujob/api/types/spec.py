"""A job's spec: what a user asks for."""

from datetime import timedelta
from enum import Enum, auto
from typing import Annotated, Literal

from msgspec import field, structs

from gpujob.api.model import RESOURCE_NAME, Duration, Label, Model, Object, Subdomain, core, doc
from gpujob.api.types.outputs import Outputs
from gpujob.api.types.policies import Policy, Request
from gpujob.api.types.recovery import Recovery
from gpujob.api.types.scheduling import NetworkTopology, Scheduling
from gpujob.api.types.sequence import After, Concurrency
from gpujob.api.types.stop import Stop
from gpujob.api.types.uploads import Code, Dev
from gpujob.api.units import parse_duration

MAX_PODS = 100_000
MAX_TASKS = 100
MAX_POLICIES = 64
MAX_GPUS_PER_POD = 1_000_000


class ShortForm(Enum):
    """Marks a field of the short form, and says where in the pod template it goes."""

    CONTAINER = auto()
    POD = auto()
    METADATA = auto()
    """It goes in the pod's metadata, without the "pod" that its name begins with."""
    OTHER = auto()
    """It is not copied as it is: `api.short_form` or `api.job` works out what it means."""


class Editable(Enum):
    """When the API server lets an update change a field. Each field of `Spec` has one."""

    ANY_TIME = auto()
    WHILE_SUSPENDED = auto()
    """While the job is suspended, or for a new run."""
    FOR_A_NEW_RUN = auto()
    """Together with `run`, as `--replace` does."""
    WITHIN_LIMITS = auto()
    """In the ways that a rule of its own allows, in `api.validation.immutable`."""
    NEVER = auto()


class DependsOn(Model, frozen=True):
    name: Annotated[
        tuple[Label, ...], doc("The tasks to wait for.", maxItems=MAX_TASKS, unique=True)
    ] = ()
    iteration: Annotated[
        Literal["any", "all"], doc("Wait for any of them, or for all (the default).")
    ] = "all"
    condition: Annotated[
        Literal["Ready", "Succeeded"],
        doc(
            "What a task's minAvailable pods must be: Ready (the default), which succeeded pods "
            "also are, or Succeeded."
        ),
    ] = "Ready"


class PartitionPolicy(Model, frozen=True):
    total_partitions: Annotated[int, doc("How many partitions there are.", minimum=1)]
    partition_size: Annotated[int, doc("How many pods each has.", minimum=1)]
    min_partitions: Annotated[
        int, doc("How many partitions the task needs. Zero means all.", minimum=0)
    ] = 0
    network_topology: Annotated[
        NetworkTopology | None, doc("How far apart the pods of one partition may be.")
    ] = None


class TaskSpec(Model, frozen=True):
    """A role in the job: some pods made from one template."""

    name: Annotated[Label, doc("The task's name. Its pods are named <job>-<task>-<index>.")]
    template: Annotated[
        Object,
        core("PodTemplateSpec"),
        doc("The pod template. Its restartPolicy defaults to Never."),
    ]
    replicas: Annotated[
        int, doc("How many pods the task has.", minimum=0, maximum=MAX_PODS, default=1)
    ] = 1
    min_available: Annotated[
        int | None,
        doc(
            "How many of its pods the task needs, to start and to succeed. By default all.",
            minimum=0,
        ),
    ] = None
    max_retry: Annotated[
        int,
        doc("How many container restarts in its pods raise TaskFailed. By default 3.", minimum=0),
    ] = 3
    policies: Annotated[
        tuple[Policy, ...],
        doc("Policies for this task's pods, tried before the job's.", maxItems=MAX_POLICIES),
    ] = ()
    depends_on: Annotated[
        DependsOn | None, doc("Other tasks that this one's pods wait for, before they are created.")
    ] = None
    partition_policy: Annotated[
        PartitionPolicy | None, doc("Splits the pods into equal runs, for RestartPartition.")
    ] = None
    topology_policy: Annotated[
        Literal["none", "best-effort", "restricted", "single-numa-node"] | None,
        doc("The NUMA alignment that Volcano's scheduler should find for each pod."),
    ] = None
    scheduling: Annotated[Scheduling | None, doc("How this task's pods are placed.")] = None

    @property
    def minimum(self) -> int:
        if self.min_available is not None:
            return self.min_available
        if (partitions := self.partition_policy) and partitions.min_partitions:
            return partitions.min_partitions * partitions.partition_size
        return self.replicas

    @property
    def gang_minimum(self) -> int:
        """How many of its pods must be placed together."""
        if self.scheduling and self.scheduling.is_basic:
            return 0
        gang = self.scheduling.gang if self.scheduling else None
        return (gang and gang.min_count) or self.minimum


class JobVolume(Model, frozen=True):
    """A persistent volume that every pod mounts."""

    mount_path: Annotated[
        str,
        doc(
            "Where every container but the init containers mounts it.", minLength=1, maxLength=4096
        ),
    ]
    volume_claim_name: Annotated[Subdomain | None, doc("An existing claim to mount.")] = None
    volume_claim: Annotated[
        Object | None,
        core("PersistentVolumeClaimSpec"),
        doc("A claim to make for the job. It lasts until the job is deleted."),
    ] = None


class Spec(Model, frozen=True, kw_only=True):
    """Either the short form (image, gpus and the other fields marked so) or tasks."""

    image: Annotated[
        str | None,
        doc("Short form: the container image. Changing it starts a new run.", minLength=1),
        ShortForm.CONTAINER,
        Editable.ANY_TIME,
    ] = None
    command: Annotated[
        tuple[str, ...],
        doc(
            "Short form: what to run, by default the image's command. Changing it starts a new run."
        ),
        ShortForm.CONTAINER,
        Editable.ANY_TIME,
    ] = ()
    gpus: Annotated[
        int | None,
        doc(
            "Short form: GPUs for each pod. Changing it starts a new run.",
            minimum=0,
            maximum=MAX_GPUS_PER_POD,
        ),
        ShortForm.OTHER,
        Editable.ANY_TIME,
    ] = None
    gpu_resource: Annotated[
        str | None,
        doc(
            "Short form: the resource that gpus asks for. By default nvidia.com/gpu.",
            pattern=RESOURCE_NAME,
            maxLength=317,
        ),
        ShortForm.OTHER,
        Editable.WHILE_SUSPENDED,
    ] = None
    replicas: Annotated[
        int | None,
        doc("Short form: how many pods. By default 1.", minimum=0, maximum=MAX_PODS),
        ShortForm.OTHER,
        Editable.ANY_TIME,
    ] = None
    working_dir: Annotated[
        str | None,
        doc("Short form: the folder that the command starts in."),
        ShortForm.CONTAINER,
        Editable.FOR_A_NEW_RUN,
    ] = None
    stdin: Annotated[
        bool | None,
        doc("Short form: the command has an input, which `gpujob attach` writes to."),
        ShortForm.CONTAINER,
        Editable.FOR_A_NEW_RUN,
    ] = None
    tty: Annotated[
        bool | None,
        doc("Short form: the command runs on a terminal."),
        ShortForm.CONTAINER,
        Editable.FOR_A_NEW_RUN,
    ] = None
    env: Annotated[
        tuple[Annotated[Object, core("EnvVar")], ...],
        doc("Short form: environment variables, as on a container."),
        ShortForm.CONTAINER,
        Editable.FOR_A_NEW_RUN,
    ] = ()
    env_from: Annotated[
        tuple[Annotated[Object, core("EnvFromSource")], ...],
        doc("Short form: Secrets and ConfigMaps to take variables from, as on a container."),
        ShortForm.CONTAINER,
        Editable.FOR_A_NEW_RUN,
    ] = ()
    resources: Annotated[
        Object | None,
        core("ResourceRequirements"),
        doc("Short form: each pod's CPU, memory and other resources, as on a container."),
        ShortForm.CONTAINER,
        Editable.WHILE_SUSPENDED,
    ] = None
    node_selector: Annotated[
        Object | None,
        core("{}string"),
        doc("Short form: the labels that a pod's node must have."),
        ShortForm.POD,
        Editable.WHILE_SUSPENDED,
    ] = None
    tolerations: Annotated[
        tuple[Annotated[Object, core("Toleration")], ...],
        doc("Short form: the taints that a pod's node may have, as on a pod."),
        ShortForm.POD,
        Editable.WHILE_SUSPENDED,
    ] = ()
    service_account_name: Annotated[
        Subdomain | None,
        doc("Short form: the pods' service account."),
        ShortForm.POD,
        Editable.FOR_A_NEW_RUN,
    ] = None
    image_pull_secrets: Annotated[
        tuple[Annotated[Object, core("LocalObjectReference")], ...],
        doc("Short form: Secrets to pull the image with, as on a pod."),
        ShortForm.POD,
        Editable.FOR_A_NEW_RUN,
    ] = ()
    runtime_class_name: Annotated[
        Subdomain | None,
        doc("Short form: the pods' runtime class, such as nvidia."),
        ShortForm.POD,
        Editable.FOR_A_NEW_RUN,
    ] = None
    security_context: Annotated[
        Object | None,
        core("PodSecurityContext"),
        doc(
            "Short form: as on a pod. With runAsNonRoot, the containers also get what the "
            "restricted Pod Security level demands."
        ),
        ShortForm.POD,
        Editable.FOR_A_NEW_RUN,
    ] = None
    capabilities: Annotated[
        tuple[str, ...],
        doc("Short form: Linux capabilities to add to the container, such as IPC_LOCK."),
        ShortForm.OTHER,
        Editable.FOR_A_NEW_RUN,
    ] = ()
    resource_claims: Annotated[
        tuple[Annotated[Object, core("PodResourceClaim")], ...],
        doc(
            "Short form: device claims, as on a pod. Each pod gets its own claim from a template. "
            "The container uses them all, unless resources.claims chooses."
        ),
        ShortForm.POD,
        Editable.FOR_A_NEW_RUN,
    ] = ()
    pod_labels: Annotated[
        Object | None,
        core("{}string"),
        doc("Short form: labels for every pod."),
        ShortForm.METADATA,
        Editable.FOR_A_NEW_RUN,
    ] = None
    pod_annotations: Annotated[
        Object | None,
        core("{}string"),
        doc("Short form: annotations for every pod."),
        ShortForm.METADATA,
        Editable.FOR_A_NEW_RUN,
    ] = None

    tasks: Annotated[
        tuple[TaskSpec, ...],
        doc("The job's roles.", minItems=1, maxItems=MAX_TASKS, keyed_by="name"),
        Editable.WITHIN_LIMITS,
    ] = ()
    plugins: Annotated[
        dict[str, tuple[str, ...]],
        doc("Plugins that wire the pods together, each with its arguments.", maxProperties=32),
        Editable.FOR_A_NEW_RUN,
    ] = field(default_factory=dict)
    volumes: Annotated[
        tuple[JobVolume, ...],
        doc("Volumes that all pods share.", maxItems=64, keyed_by="mountPath"),
        Editable.WITHIN_LIMITS,
    ] = ()
    code: Annotated[
        Code | None,
        doc(
            "A folder's snapshot, which `gpujob run --code` stores. Pods start in a copy of it. "
            "Changing it starts a new attempt."
        ),
        Editable.WITHIN_LIMITS,
    ] = None
    first_command: Annotated[
        tuple[str, ...] | None,
        doc(
            "The command that this run began with, which `gpujob restart -- CMD` stores. Once it "
            "is set, changing command starts a new attempt, and no new run."
        ),
        Editable.WITHIN_LIMITS,
    ] = None
    outputs: Annotated[
        Outputs | None,
        doc("Where each run's files are kept. With code, its folder there is the working folder."),
        Editable.FOR_A_NEW_RUN,
    ] = None
    dev: Annotated[
        Dev | None,
        doc(
            "Makes it a dev box: all runs and attempts go on in one working folder, edits and all."
        ),
        Editable.FOR_A_NEW_RUN,
    ] = None
    setup: Annotated[
        str | None,
        doc("Shell text that each pod's first container runs before its command.", maxLength=65536),
        Editable.FOR_A_NEW_RUN,
    ] = None
    setup_run: Annotated[
        int,
        doc("Changing it starts a new attempt, in which every pod runs setup again.", minimum=0),
        Editable.ANY_TIME,
    ] = 0
    keep_entrypoint: Annotated[
        bool,
        doc("Pass the command of each pod's first container to its image's entrypoint."),
        Editable.FOR_A_NEW_RUN,
    ] = False

    min_available: Annotated[
        int | None,
        doc(
            "How many pods the job needs, to start and to succeed. Unset or 0 means the sum of "
            "the tasks' minimums.",
            minimum=0,
        ),
        Editable.ANY_TIME,
    ] = None
    min_success: Annotated[
        int | None,
        doc("The job succeeds as soon as this many pods have.", minimum=1),
        Editable.NEVER,
    ] = None
    policies: Annotated[
        tuple[Policy, ...],
        doc("What to do on an event or exit code. The first match wins.", maxItems=MAX_POLICIES),
        Editable.FOR_A_NEW_RUN,
    ] = ()
    max_retry: Annotated[
        int | None,
        doc(
            "How many restarts the job's own failures may cause. By default 3 if a policy "
            "restarts something, otherwise 0.",
            minimum=0,
        ),
        Editable.ANY_TIME,
    ] = None
    max_disruptions: Annotated[
        int | None,
        doc("How many restarts the cluster may cause. Unset means no limit.", minimum=0),
        Editable.ANY_TIME,
    ] = None
    recovery: Annotated[Recovery | None, doc("How the job restarts."), Editable.FOR_A_NEW_RUN] = (
        None
    )
    stop: Annotated[
        Stop | None,
        doc("How ranks are warned before a suspend, preemption, scaling or deadline."),
        Editable.FOR_A_NEW_RUN,
    ] = None
    active_deadline_seconds: Annotated[
        int | None,
        doc(
            "The job fails this long after startTime. Resuming it starts the time anew.",
            minimum=0,
            format="int64",
        ),
        Editable.ANY_TIME,
    ] = None
    ttl_seconds_after_finished: Annotated[
        int | None,
        doc("The job is deleted this long after it finishes.", minimum=0),
        Editable.ANY_TIME,
    ] = None
    notify: Annotated[
        Label | None,
        doc("One of the operator's destinations, to tell if it ends, is held or keeps failing."),
        Editable.ANY_TIME,
    ] = None
    stall_timeout: Annotated[
        Duration | None,
        doc(
            "Raise the event Stalled if no running pod has logged or been seen to advance for "
            "this long, such as 10m."
        ),
        Editable.ANY_TIME,
    ] = None
    idle_timeout: Annotated[
        Duration | None,
        doc(
            "Suspend the job once no session has been open and nothing has computed in any pod "
            "for this long, such as 2h. 0 means never."
        ),
        Editable.ANY_TIME,
    ] = None

    after: Annotated[
        tuple[After, ...],
        doc("Jobs to wait for, before any pod is made.", maxItems=64, keyed_by="job"),
        Editable.ANY_TIME,
    ] = ()
    concurrency: Annotated[
        Concurrency | None,
        doc("Limits how many jobs of a group have pods at once, oldest first."),
        Editable.ANY_TIME,
    ] = None
    scheduling: Annotated[
        Scheduling | None, doc("How the job's pods are placed."), Editable.WITHIN_LIMITS
    ] = None
    scheduler_name: Annotated[
        Subdomain | None,
        doc("The scheduler of pods whose template names none.", maxLength=63),
        Editable.NEVER,
    ] = None
    queue: Annotated[
        Subdomain | None, doc("The queue, for a scheduler that has queues."), Editable.NEVER
    ] = None
    priority_class_name: Annotated[
        Subdomain | None,
        doc("The priority class of pods whose template names none."),
        Editable.ANY_TIME,
    ] = None
    network_topology: Annotated[
        NetworkTopology | None,
        doc("How far apart Volcano's scheduler may place the pods."),
        Editable.NEVER,
    ] = None

    suspend: Annotated[
        bool, doc("True stops the pods; false then starts a new attempt."), Editable.ANY_TIME
    ] = False
    request: Annotated[
        Request | None, doc("A one-off action on the whole job."), Editable.ANY_TIME
    ] = None
    run: Annotated[
        int,
        doc(
            "Changing it starts a new run, for which the short form may change as a whole.",
            minimum=0,
        ),
        Editable.ANY_TIME,
    ] = 0

    @property
    def total_replicas(self) -> int:
        if self.tasks:
            return sum(task.replicas for task in self.tasks)
        return 1 if self.replicas is None else self.replicas

    @property
    def stall(self) -> timedelta:
        """`stall_timeout` as a length, which is zero if there is none."""
        return parse_duration(self.stall_timeout or "0")


_FIELDS = structs.fields(Spec)


def fields_marked(*markers: ShortForm | Editable) -> tuple[str, ...]:
    """The wire names of the fields of `Spec` that have one of these markers."""
    return tuple(
        each.encode_name
        for each in _FIELDS
        if any(marker in each.type.__metadata__ for marker in markers)
    )
