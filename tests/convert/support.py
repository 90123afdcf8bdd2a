"""The manifests of this folder, changed and converted."""

from pathlib import Path

import yaml

from gpujob.api.model import InvalidJob
from gpujob.files import jobs
from gpujob.manifests import JobManifests
from tests.api.support import edited

MANIFESTS = Path(__file__).with_name("manifests")
POD = {"spec": {"containers": [{"name": "main", "image": "trainer"}]}}


def documents(name):
    return list(yaml.safe_load_all((MANIFESTS / f"{name}.yaml").read_text()))


def original(name):
    return next(d for d in documents(name) if "Job" in d["kind"])


class Converted:
    def __init__(self, name, changes=None, runtime=None):
        self.original = edited(original(name), changes)
        found = edited(documents(name)[-1], runtime)
        self.job, self.document, warnings = jobs.load(self.original, lambda *_: found)
        self.spec = self.document["spec"]
        self.tasks = {task["name"]: task for task in self.spec["tasks"]}
        self.warned = [warning.field for warning in warnings]
        assert all("policies" not in w.path for w in warnings), "a policy was written in vain"

    def pod(self, task, index=0):
        return JobManifests(self.job).draft(task, index)

    def env(self, task, index=0):
        return {e["name"]: e.get("value") for e in self.pod(task, index).containers[0]["env"]}

    def objects(self, kind):
        manifests = (side.manifest for side in JobManifests(self.job).objects)
        return {m["metadata"]["name"]: m for m in manifests if m["kind"] == kind}

    def policies(self, task):
        listed = self.tasks[task].get("policies", ())
        return {p.get("event") or p["exitCode"]: p["action"] for p in listed}


def refused(*args, **options):
    """The fields at which a conversion is refused."""
    try:
        Converted(*args, **options)
    except InvalidJob as invalid:
        return [mistake.field for mistake in invalid.mistakes]
    return []
