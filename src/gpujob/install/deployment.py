"""The Deployment that runs the controller."""

from gpujob.api.model import Object
from gpujob.install.values import Values

NAME = "gpujob-controller"
DESTINATIONS = "gpujob-destinations"
"""The Secret with a URL for each name that a job's `notify` may have."""

_PORT = 8080
_DESTINATIONS_FOLDER = "/etc/gpujob-destinations"
_LABELS = {"app.kubernetes.io/name": "gpujob"}
_POD_LABELS = _LABELS | {"app.kubernetes.io/component": "controller"}


def metadata(name: str, namespace: str | None = None) -> Object:
    return _filled({"name": name, "namespace": namespace, "labels": dict(_LABELS)})


def deployment(values: Values, namespace: str) -> Object:
    spread = {
        "maxSkew": 1,
        "topologyKey": "kubernetes.io/hostname",
        "whenUnsatisfiable": "ScheduleAnyway",
        "labelSelector": {"matchLabels": dict(_POD_LABELS)},
    }
    # Optional, so that the operator can list destinations later, with no restart.
    destinations = {"name": DESTINATIONS, "secret": {"secretName": DESTINATIONS, "optional": True}}
    pod = {
        "serviceAccountName": NAME,
        "securityContext": values.pod_security_context,
        "topologySpreadConstraints": [spread],
        "priorityClassName": values.priority_class_name,
        "nodeSelector": values.node_selector,
        "tolerations": values.tolerations,
        "imagePullSecrets": values.image_pull_secrets,
        "volumes": [destinations, *values.extra_volumes],
        "containers": [_container(values, namespace)],
    }
    scrape = {"prometheus.io/scrape": "true", "prometheus.io/port": str(_PORT)}
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": metadata(NAME, namespace),
        "spec": {
            "replicas": values.replicas,
            "selector": {"matchLabels": dict(_POD_LABELS)},
            "template": {
                "metadata": {"labels": dict(_POD_LABELS), "annotations": scrape},
                "spec": _filled(pod),
            },
        },
    }


def _container(values: Values, namespace: str) -> Object:
    arguments = [
        "controller",
        f"--kinds={','.join(values.kinds)}",
        f"--gang={values.gang}",
        *(f"--gpu-resource={name}" for name in values.gpu_resources),
        *([f"--namespace={values.watch_namespace}"] if values.watch_namespace else []),
        f"--destinations={_DESTINATIONS_FOLDER}",
        "--leader-elect",
        f"--lease-namespace={namespace}",
        "--keep-trying",
        f"--listen=:{_PORT}",
        "--log-format=json",
        *values.extra_args,
    ]
    container = {
        "name": "controller",
        "image": values.image,
        "imagePullPolicy": values.image_pull_policy,
        "command": values.command,
        "args": arguments,
        "env": values.env,
        "ports": [{"name": "http", "containerPort": _PORT}],
        "livenessProbe": _probe("/healthz", period=10, failures=6),
        "readinessProbe": _probe("/readyz", period=5, failures=3),
        "resources": values.resources,
        "volumeMounts": [
            {"name": DESTINATIONS, "mountPath": _DESTINATIONS_FOLDER},
            *values.extra_volume_mounts,
        ],
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        },
    }
    return _filled(container)


def _probe(path: str, *, period: int, failures: int) -> Object:
    return {
        "httpGet": {"path": path, "port": "http"},
        "periodSeconds": period,
        "timeoutSeconds": 5,
        "failureThreshold": failures,
    }


def _filled(fields: Object) -> Object:
    return {key: value for key, value in fields.items() if value}
