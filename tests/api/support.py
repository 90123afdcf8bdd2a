"""Jobs to vary, and a way to put them to the real API server."""

import json
import re
from itertools import pairwise

from gpujob.api.model import InvalidJob
from gpujob.api.validation.document import parse_job

TASK = "spec.tasks[0]"
POD = f"{TASK}.template.spec"
CONTAINER = f"{POD}.containers[0]"


def task(name="worker", **fields):
    template = {"spec": {"containers": [{"name": "main", "image": "trainer"}]}}
    return {"name": name, "replicas": 2, "template": template, **fields}


def on(event, action="RestartJob", **fields):
    key = {int: "exitCode", str: "event", list: "events"}[type(event)]
    return {key: event, "action": action, **fields}


def edited(document, changes):
    """A copy with a value at each path, such as `spec.tasks[0].name`. None removes the field."""
    document = json.loads(json.dumps(document))
    for path, value in (changes or {}).items():
        steps = [int(step) if step.isdigit() else step for step in re.findall(r"[^][.]+", path)]
        owner = document
        for step, following in pairwise(steps):
            if isinstance(owner, dict):
                owner.setdefault(step, [{}] if isinstance(following, int) else {})
            owner = owner[step]
        if value is None:
            owner.pop(steps[-1], None)
        else:
            owner[steps[-1]] = json.loads(json.dumps(value))
    return document


def _job(api_version, kind, spec):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": "demo"}, "spec": spec}


def short_job(changes=None):
    return edited(_job("gpucloud.dev/v1", "GpuJob", {"image": "trainer", "gpus": 1}), changes)


def task_job(changes=None):
    return edited(_job("gpucloud.dev/v1", "GpuJob", {"tasks": [task()]}), changes)


def volcano_job(changes=None):
    return edited(_job("batch.volcano.sh/v1alpha1", "Job", {"tasks": [task()]}), changes)


def mistakes_of(document, read=parse_job):
    try:
        read(document)
    except InvalidJob as invalid:
        return list(invalid.mistakes)
    return []


class Server:
    """Asks the real API server for its verdict, in a namespace of its own."""

    def __init__(self, cluster):
        self.call = cluster.call
        namespace = cluster.create_namespace()
        self.jobs = f"/apis/gpucloud.dev/v1/namespaces/{namespace}/gpujobs"
        self.pods = f"/api/v1/namespaces/{namespace}/pods"

    def on_create(self, document):
        """The server's objections, by field."""
        return self._try("POST", self.pods if document["kind"] == "Pod" else self.jobs, document)

    def on_update(self, document, changes):
        stored = self.call("POST", self.jobs, document)
        assert stored["kind"] == "GpuJob", stored
        path = f"{self.jobs}/{stored['metadata']['name']}"
        try:
            return self._try("PUT", path, edited(stored, changes))
        finally:
            self.call("DELETE", path)

    def _try(self, method, path, body):
        reply = self.call(method, f"{path}?dryRun=All&fieldValidation=Strict", body)
        if reply["kind"] != "Status":
            return {}
        if unknown := re.findall(r'unknown field "(.*?)"', reply["message"]):
            return dict.fromkeys(unknown, "unknown field")
        assert reply["reason"] == "Invalid", reply
        objections = {}
        for cause in reply["details"]["causes"]:
            if "rules were not checked" not in cause["message"]:
                objections[cause["field"]] = objections.get(cause["field"], "") + cause["message"]
        assert objections, reply
        return objections
