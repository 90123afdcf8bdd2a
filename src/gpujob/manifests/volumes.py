"""The job's persistent volumes."""

from collections.abc import Iterator

from gpujob.api.draft import PodDraft, SideObject
from gpujob.api.job import Job
from gpujob.api.model import fingerprint
from gpujob.api.types.spec import Volume


def claim_name(job: Job, volume: Volume) -> str:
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
        claim = claim_name(job, volume)
        # Named after the claim: a pod that lists one claim as two volumes never starts.
        source = {
            "name": f"claim-{fingerprint(claim)}",
            "persistentVolumeClaim": {"claimName": claim},
        }
        pod.add_volume(source, {"mountPath": volume.mount_path}, pod.containers)
