"""Turns Volcano's Job into a GpuJob.

Every field keeps its path, so a later mistake in the GpuJob also points into the original.
"""

from gpujob.api import names
from gpujob.api.model import Mistake, Object
from gpujob.convert.base import Conversion
from gpujob.convert.volcano.admission import admit
from gpujob.convert.volcano.policies import convert_policies
from gpujob.convert.volcano.templates import convert_templates


def convert(document: Object) -> Conversion:
    """Convert a Volcano Job, as written or as stored, to a GpuJob. Raises `InvalidJob`.

    `document` is left unchanged.
    """
    job, warnings = admit(document)
    spec = job["spec"]
    warnings += convert_policies(spec)
    warnings += convert_templates(job)
    if spec.pop("runningEstimate", None):
        warnings.append(Mistake(("spec", "runningEstimate"), "dropped: a GpuJob has no such field"))

    # For the reader: the tasks come last, and each starts with its name.
    spec["tasks"] = [{"name": t["name"], "replicas": t["replicas"]} | t for t in spec.pop("tasks")]
    header = {"apiVersion": names.API_VERSION, "kind": names.KIND}
    return Conversion(header | {"metadata": job["metadata"], "spec": spec}, warnings)
