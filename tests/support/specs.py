"""Short ways to write jobs in tests."""


def task(name, replicas=1, *, gpus=0, pod=None, **fields):
    container = {"name": "main", "image": "example/image:1"}
    if gpus:
        container["resources"] = {"limits": {"nvidia.com/gpu": gpus}}
    template = {"spec": {"containers": [container], **(pod or {})}}
    return {"name": name, "replicas": replicas, "template": template, **fields}


def short(replicas=1, gpus=0, **fields):
    return {"image": "example/image:1", "gpus": gpus, "replicas": replicas, **fields}


def on(cause, action, **fields):
    """A policy for an event, or for an exit code."""
    return {"exitCode" if isinstance(cause, int) else "event": cause, "action": action, **fields}


def job_document(spec, name="job", **metadata):
    metadata = {"name": name, **metadata}
    return {"apiVersion": "gpucloud.dev/v1", "kind": "GpuJob", "metadata": metadata, "spec": spec}


BASIC = {"schedulingPolicy": {"basic": {}}}
