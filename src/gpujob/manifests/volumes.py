"""The job's persistent volumes."""

from collections.abc import Iterable, Iterator

from gpujob.api.draft import PodDraft, SideObject
from gpujob.api.job import Job
from gpujob.api.model import Object, fingerprint
from gpujob.api.types.spec import JobVolume


def claim_name(job: Job, volume: JobVolume) -> str:
    """A volume's claim. A new one is named after the job's UID, so a namesake gets another."""
    return volume.volume_claim_name or f"{job.name}-pvc-{fingerprint([job.uid, volume.mount_path])}"


def claims(job: Job) -> Iterator[SideObject]:
    for volume in job.spec.volumes:
        if not volume.volume_claim_name:
            manifest = {
                "apiVersion": "v1",
                "kind": "PersistentVolumeClaim",
                "metadata": {"name": claim_name(job, volume)},
                "spec": volume.volume_claim,
            }
            yield SideObject(manifest, outlives_run=True)


def mount(job: Job, pod: PodDraft) -> None:
    for volume in job.spec.volumes:
        mount_claim(pod, claim_name(job, volume), volume.mount_path, pod.containers)


def mount_claim(
    pod: PodDraft,
    claim: str,
    path: str,
    containers: Iterable[Object],
    sub_path: str = "",
    *,
    read_only: bool = False,
) -> None:
    """Mount a claim, or a folder of it. A pod that lists one claim as two volumes never starts."""
    source = {"persistentVolumeClaim": {"claimName": claim}}
    listed = (v for v in pod.spec.get("volumes", ()) if source.items() <= v.items())
    volume = next(listed, {"name": f"claim-{fingerprint(claim)}", **source})
    options = {"mountPath": path, "subPath": sub_path, "readOnly": read_only}
    pod.add_volume(volume, {key: value for key, value in options.items() if value}, containers)
