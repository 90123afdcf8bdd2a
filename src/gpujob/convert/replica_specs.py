"""What Kubeflow's PyTorchJob, TFJob, JAXJob and MPIJob share: replica specs and a run policy."""

from collections.abc import Callable, Mapping

from gpujob.api.model import Mistake, Object
from gpujob.api.types.policies import Action, Event
from gpujob.api.validation.document import suggestion
from gpujob.convert import policies, templates
from gpujob.convert.base import Conversion, Converter, Find
from gpujob.convert.fields import COUNT, FLAG, TEXT, Fields, one_of
from gpujob.convert.job_draft import JobDraft

_RESTART_POLICY = one_of("Always", "OnFailure", "Never", "ExitCode")
_OPERATORS = ("kubeflow.org/training-operator", "kubeflow.org/mpi-operator")
# The exit codes to retry, which are those of the common signals. Kubeflow retries every code from
# 128, but each of our policies names only one.
_RETRYABLE = (130, 134, 135, 137, 138, 139, 143)


def kubeflow_kind(
    kind: str, convert: Callable[[Object, Find], Conversion], *versions: str
) -> Converter:
    api_versions = tuple(f"kubeflow.org/{version}" for version in (*versions, "v1"))
    return Converter(kind, api_versions, kind, convert, other_kinds=None)


class Replicas:
    """Adds a task for each role that the job has, named after it in lower case."""

    def __init__(
        self,
        draft: JobDraft,
        field: str,
        restart_policies: Mapping[str, str],
        *,
        workers: int = 1,
        backoff_limit: int | None = None,
    ) -> None:
        """Add a task to the draft for each replica spec under `field`.

        `restart_policies` has every role, with its default policy. `workers` and `backoff_limit`
        are defaults too.
        """
        self._draft = draft
        self._run_policy = draft.source.child("runPolicy")
        self._limit = self._run_policy.take("backoffLimit", COUNT, backoff_limit)
        self.specs = draft.source.child(field, required=True)
        self.tasks: dict[str, Object] = {}
        self.sources: dict[str, Fields] = {}
        roles = {role.lower(): role for role in restart_policies}
        if field in draft.source and not self.specs:
            self.specs.findings.mistakes.append(Mistake(self.specs.path, "must not be empty"))
        for key in self.specs:
            if (name := key.lower()) not in roles:
                self.specs.refuse(
                    key, f"not one of {', '.join(roles.values())}{suggestion(key, roles.values())}"
                )
            elif name in self.tasks:
                self.specs.refuse(key, "appears twice")
            else:
                source = self.sources[name] = self.specs.child(key, required=True)
                replicas = source.take("replicas", COUNT, workers if name == "worker" else 1)
                self.tasks[name] = draft.add_task(name, replicas, source)
                self._restart(name, restart_policies[roles[name]])

    def lead(self, name: str) -> None:
        """The job succeeds with this task's only pod."""
        if self.tasks[name]["replicas"] != 1:
            self.sources[name].refuse("replicas", "must be 1")
        if len(self.tasks) > 1:
            policies.ends_job(self.tasks[name])

    def replace_failed_pods(self, name: str) -> None:
        """Replace a task's failed pods, up to the backoff limit, instead of failing the job."""
        if self._limit:
            self._draft.retries = self._limit
            for policy in self.tasks[name]["policies"]:
                if policy.get("event") == Event.POD_FAILED:
                    policy["action"] = Action.RESTART_POD.value

    def restart_together(self, restarts: int) -> None:
        """Restart all pods' commands where the kubelet or a launcher would have restarted one.

        `restarts` are the launcher's own, which come on top of the backoff limit.
        """
        draft = self._draft
        for task in self.tasks.values():
            pod, listed = task["template"]["spec"], task["policies"]
            if pod["restartPolicy"] == "OnFailure":
                draft.retries = policies.UNLIMITED if self._limit is None else self._limit
            if pod["restartPolicy"] == "OnFailure" or restarts:  # Any failure is retried then.
                listed[:] = [p for p in listed if p.get("event") == Event.TASK_COMPLETED]
            for policy in listed:
                if "exitCode" in policy:
                    policy["action"] = Action.RESTART_JOB.value
            pod["restartPolicy"] = "Never"
            task.pop("maxRetry", None)
        draft.retries += restarts

    def count(self, name: str) -> int:
        return self.tasks[name]["replicas"] if name in self.tasks else 0

    def port(self, name: str, port_name: str, default: int) -> int:
        """A role's port number, found by its name as the operator does, or else `default`."""
        containers = templates.containers(self.tasks[name]) if name in self.tasks else []
        ports = (p for c in containers for p in c.get("ports", ()))
        return next((p["containerPort"] for p in ports if p.get("name") == port_name), default)

    def finish(self, *arguments: str) -> Conversion:
        """Carry the run policy over, and return the job.

        The arguments are those of the plugin `kubeflow`.
        """
        draft, policy = self._draft, self._run_policy
        draft.use("kubeflow", self.specs.path, *arguments)
        draft.copy(policy, "activeDeadlineSeconds", COUNT)
        draft.copy(policy, "ttlSecondsAfterFinished", COUNT)
        draft.copy(policy, "suspend", FLAG)
        policy.drop("managedBy", "gpujob runs the job", unless=_OPERATORS)
        clean_up(policy)
        self._schedule(policy.child("schedulingPolicy"))
        return draft.finish()

    def _restart(self, name: str, default: str) -> None:
        task, source = self.tasks[name], self.sources[name]
        policy, pod = (
            source.take("restartPolicy", _RESTART_POLICY, default),
            task["template"]["spec"],
        )
        if pod.get("restartPolicy", policy) != policy:
            message = f"replaced by the replica's own restartPolicy, {policy}, as in Kubeflow"
            path = (*source.path, "template", "spec", "restartPolicy")
            source.findings.warnings.append(Mistake(path, message))
        pod["restartPolicy"] = "Never" if policy == "ExitCode" else policy
        if policy == "ExitCode":
            codes = ", ".join(map(str, _RETRYABLE))
            source.warn("restartPolicy", f"of the exit codes from 128, only {codes} are retried")
            self._draft.retries = policies.UNLIMITED if self._limit is None else self._limit
            for code in _RETRYABLE:
                policies.on(task, code, Action.RESTART_POD)
        if pod["restartPolicy"] == "Never":
            policies.on(task, Event.POD_FAILED, policies.FAIL)
        else:
            policies.restarts_in_place(task, self._limit)

    def _schedule(self, policy: Fields) -> None:
        draft = self._draft
        draft.copy(policy, "queue", TEXT)
        draft.copy(policy, "priorityClass", TEXT, "priorityClassName")
        policy.drop("minResources", "it is worked out from the pods of the gang")
        policy.drop("scheduleTimeoutSeconds", "the scheduler's own timeout holds")
        minimum = policy.take("minAvailable", COUNT)
        if minimum and minimum > sum(task["replicas"] for task in draft.tasks):
            policy.refuse("minAvailable", "must not exceed the job's total replicas")
        elif minimum and "recovery" in draft.spec:
            if minimum != draft.spec["recovery"]["minReplicas"]:
                policy.warn("minAvailable", "replaced by elasticPolicy.minReplicas")
        elif minimum and minimum < sum(t["replicas"] for t in draft.tasks if "dependsOn" not in t):
            gang = {"schedulingPolicy": {"gang": {"minCount": minimum}}}
            draft.set("scheduling", gang, policy.path)


def clean_up(holder: Fields) -> None:
    if holder.take("cleanPodPolicy", one_of("None", "Running", "All"), "Running") != "Running":
        message = "became Running: a finished job's live pods are stopped, and the others kept"
        holder.warn("cleanPodPolicy", message)
