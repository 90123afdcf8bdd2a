"""A stored Volcano Job, read as the GpuJob that means the same."""

import msgspec

from gpujob.api.model import InvalidJob, Object
from gpujob.api.types.resource import GpuJob, Metadata
from gpujob.api.types.spec import Spec
from gpujob.api.validation.document import parse_job
from gpujob.controller.volcano.status import read_status
from gpujob.convert import volcano


class VolcanoJob(msgspec.Struct, frozen=True):
    namespace: str
    name: str
    uid: str
    resource_version: str
    job: GpuJob
    status: Object
    """As stored, in Volcano's shape."""
    mistake: str
    """Why it could not be converted. With no webhook in front, any job may arrive."""


def read_job(data: bytes | msgspec.Raw) -> VolcanoJob:
    document = msgspec.json.decode(data)
    metadata = msgspec.convert(document["metadata"], Metadata)
    stored_status = document.get("status") or {}
    try:
        spec, mistake = parse_job(volcano.convert(document).document).spec, ""
    except InvalidJob as invalid:
        spec, mistake = Spec(), str(invalid)
    job = GpuJob(
        api_version=volcano.API_VERSION,
        kind=volcano.KIND,
        metadata=metadata,
        spec=spec,
        status=read_status(stored_status, metadata),
    )
    identity = (metadata.namespace, metadata.name, metadata.uid, metadata.resource_version)
    return VolcanoJob(*identity, job, stored_status, mistake)
