"""Kubeflow's MPIJob: the MPI Operator's v2beta1, and the Training Operator's v1."""

from gpujob.api.job import main_container
from gpujob.api.model import Object
from gpujob.convert import templates
from gpujob.convert.base import Conversion, Find
from gpujob.convert.fields import FLAG, POSITIVE, TEXT, Fields, one_of
from gpujob.convert.job_draft import JobDraft
from gpujob.convert.job_spec import DEFAULT_BACKOFF_LIMIT
from gpujob.convert.replica_specs import Replicas, clean_up, kubeflow_kind

_ROOTS_KEYS = "/root/.ssh"
_SSHD = ("/usr/sbin/sshd", "-De")


def convert(document: Object, _: Find) -> Conversion:
    draft = JobDraft(document)
    spec, is_v1 = draft.source, document["apiVersion"] == "kubeflow.org/v1"
    replicas = Replicas(
        draft,
        "mpiReplicaSpecs",
        {"Launcher": "Never" if is_v1 else "OnFailure", "Worker": "Never"},
        workers=0,
        backoff_limit=None if is_v1 else DEFAULT_BACKOFF_LIMIT,
    )
    launcher, worker = replicas.tasks.get("launcher"), replicas.tasks.get("worker")
    if launcher:
        replicas.lead("launcher")
    elif replicas.specs:
        replicas.specs.refuse("Launcher", "required")

    if is_v1:
        clean_up(spec)
        waits = True
        as_worker = bool(launcher and any(map(templates.gpus, templates.containers(launcher))))
        _replace_kubectl_exec(spec, worker)
    else:
        creation = spec.take("launcherCreationPolicy", one_of("AtStartup", "WaitForWorkersReady"))
        waits, as_worker = creation == "WaitForWorkersReady", spec.take("runLauncherAsWorker", FLAG)
        if worker and not any(map(main_container(worker["template"]).get, ("command", "args"))):
            main_container(worker["template"])["command"] = list(_SSHD)
        if launcher and launcher["template"]["spec"]["restartPolicy"] == "Never":
            replicas.replace_failed_pods("launcher")  # The operator runs it as a batch Job.
    if launcher and waits and replicas.count("worker"):
        launcher["dependsOn"] = {"name": ["worker"]}
    slots = spec.take("slotsPerWorker", POSITIVE, 1)
    use_mpi(draft, spec, slots, as_worker=as_worker)
    return replicas.finish()


def use_mpi(draft: JobDraft, source: Fields, slots: int, *arguments: str, as_worker: bool) -> None:
    """Add the MPI plugins to the draft.

    `source` has the fields that an MPIJob shares with a TrainJob's runtime.
    """
    library = source.take("mpiImplementation", one_of("OpenMPI", "Intel", "MPICH"), "OpenMPI")
    draft.use(
        "mpijob",
        source.path,
        *arguments,
        *[f"--slots={slots}"] * (slots != 1),
        *[f"--implementation={library}"] * (library != "OpenMPI"),
        *["--launcher-as-worker"] * bool(as_worker),
    )
    draft.origins["spec", "plugins", "ssh"] = source.path
    if (keys := source.take("sshAuthMountPath", TEXT) or _ROOTS_KEYS) != _ROOTS_KEYS:
        origin = (*source.path, "sshAuthMountPath")
        draft.use("ssh", origin, f"--ssh-key-file-path={keys}")


def _replace_kubectl_exec(spec: Fields, worker: Object | None) -> None:
    """Make the workers of a v1 MPIJob run sshd, or warn that their command must.

    The v1 launcher uses `kubectl exec` to enter workers that only sleep. Ours logs in over ssh.
    """
    main = spec.take("mainContainer", TEXT)
    if not worker:
        return
    containers = templates.containers(worker)
    container = next((c for c in containers if c["name"] == main), None)
    if container is None:
        container = main_container(worker["template"])
        if main and len(containers) > 1:
            spec.warn("mainContainer", f"the workers have none, so {container['name']} is used")
    if container.get("command", [])[:1] in ([], ["sleep"]):
        container["command"] = list(_SSHD)
        container.pop("args", None)
        need = f"the workers now run {_SSHD[0]}, which their image must have"
    else:
        need = "the workers' command must start sshd"
    spec.warn(
        "mpiReplicaSpecs",
        f"mpirun uses ssh in place of kubectl exec: {need}, and ranks get only the variables "
        "that mpirun passes on",
    )


CONVERTER = kubeflow_kind("MPIJob", convert, "v2beta1")
