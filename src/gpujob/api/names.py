"""The names that users and other programs rely on."""

GROUP = "gpucloud.dev"
VERSION = "v1"
API_VERSION = f"{GROUP}/{VERSION}"
KIND = "GpuJob"
PLURAL = "gpujobs"

JOB_LABEL = f"{GROUP}/job"
TASK_LABEL = f"{GROUP}/task"
INDEX_LABEL = f"{GROUP}/index"
ATTEMPT_LABEL = f"{GROUP}/attempt"
SPARE_LABEL = f"{GROUP}/spare"
PARTITION_LABEL = f"{GROUP}/partition"
SWEEP_LABEL = f"{GROUP}/sweep"

PARAMETERS_ANNOTATION = f"{GROUP}/parameters"
USER_ANNOTATION = f"{GROUP}/user"
REVISION_ANNOTATION = f"{GROUP}/revision"
ORDER_ANNOTATION = f"{GROUP}/order"
ENTRYPOINT_ANNOTATION = f"{GROUP}/keeps-entrypoint"  # Names a container whose args are a command.
RANK_ANNOTATION = f"{GROUP}/rank"
STACKS_ANNOTATION = f"{GROUP}/stacks"
STACKS_REQUEST_ANNOTATION = f"{GROUP}/stacks-request"
IDLE_REQUEST_ANNOTATION = f"{GROUP}/idle-request"
LOG_EXCERPTS_ANNOTATION = f"{GROUP}/log-excerpts"

FIELD_MANAGER = "gpujob-controller"
GPU = "nvidia.com/gpu"
"""What `gpus` asks for by default. `api.facts.gpus` knows the other resources that count."""

SHORT_FORM_TASK = "worker"
SHORT_FORM_CONTAINER = "job"
SPARE = "spare"  # Stands for the task in a spare pod's name.

CLUSTER_DOMAIN = "cluster.local"
"""Kubernetes' default. The controller finds out its cluster's own."""

MAX_NAME_LENGTH = 63  # Of a label's value, and of a hostname.
