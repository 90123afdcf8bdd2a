"""Builds jobs, and reads their pods as a kubelet would."""

import re

from gpujob.api.validation.document import parse_job
from gpujob.inpod.launch import command_start
from gpujob.manifests import JobManifests


def task(name, replicas=1, container=None, **pod_spec):
    """Its one container is named after it, as the ray plugin expects."""
    containers = [{"name": name, "image": "example/image", **(container or {})}]
    template = {"spec": {"containers": containers, **pod_spec}}
    return {"name": name, "replicas": replicas, "template": template}


def gpus(count, resource="nvidia.com/gpu"):
    return {"resources": {"limits": {resource: count}}}


def variables(**values):
    return {"env": [{"name": name, "value": value} for name, value in values.items()]}


def manifests(plugins, *tasks, name="demo", **short_form):
    """With neither tasks nor short-form fields, the job has one master and two workers."""
    if short_form:
        spec = {"image": "example/image", "gpus": 0, **short_form}
    else:
        spec = {"tasks": list(tasks) or [task("master"), task("worker", 2)]}
    document = {
        "apiVersion": "gpucloud.dev/v1",
        "kind": "GpuJob",
        "metadata": {"name": name},
        "spec": {**spec, "plugins": plugins},
    }
    return JobManifests(parse_job(document))


def mistakes(*args, **kwargs):
    return [str(mistake) for mistake in manifests(*args, **kwargs).mistakes]


def warnings(*args, **kwargs):
    return [warning.message for warning in Rendered(*args, **kwargs).manifests.warnings]


class Rendered:
    """A job that must have no mistakes. Its pods are made on demand, so it may be large."""

    def __init__(self, *args, **kwargs):
        self.manifests = manifests(*args, **kwargs)
        assert self.manifests.mistakes == []

    def kinds(self):
        return [side.manifest["kind"] for side in self.manifests.objects]

    def side(self, kind, name):
        (found,) = (
            side
            for side in self.manifests.objects
            if (side.manifest["kind"], side.manifest["metadata"]["name"]) == (kind, name)
        )
        return found

    def object(self, kind, name):
        return self.side(kind, name).manifest

    def pod(self, task, index=0):
        return self.manifests.draft(task, index)

    def container(self, task, index=0):
        return self.pod(task, index).containers[0]

    def command(self, task):
        """Less gpujob's bootstrap, if there is one."""
        words = self.container(task)["command"]
        return words[command_start(words) :]

    def env(self, task, index=0):
        return self.env_of(self.container(task, index))

    def env_of(self, container):
        """Less the variables that every pod has."""
        env = {}
        for entry in container["env"]:
            assert entry["name"] not in env
            if source := entry.get("valueFrom", {}).get("configMapKeyRef"):
                env[entry["name"]] = self.object("ConfigMap", source["name"])["data"][source["key"]]
            else:
                env[entry["name"]] = expand(entry["value"], env)
        common = ("GPUJOB_", "PYTHONUNBUFFERED", "NVIDIA_VISIBLE_DEVICES")
        return {name: value for name, value in env.items() if not name.startswith(common)}


def expand(text, env):
    """The kubelet's `$(VAR)` expansion."""
    return re.sub(r"\$\$|\$\((\w+)\)", lambda m: env.get(m[1], m[0]) if m[1] else "$", text)


def starting_with(prefix, env):
    return {name: value for name, value in env.items() if name.startswith(prefix)}
