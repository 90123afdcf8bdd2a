"""What a client sends beside a job: a snapshot, secret variables, and a dev box's folder."""

from collections.abc import Iterable
from typing import Annotated

from gpujob.api.model import Model, Object, doc
from gpujob.inpod.supervisor.protocol import PART_BYTES as PART_BYTES

MAX_PACKED = 32 << 20
MAX_PARTS = -(-MAX_PACKED // PART_BYTES)
PART_KEY = "part"
VARIABLES_PREFIX = "gpujob-env-"

# A pod's `reason` if it failed before its command, by the step that its log names.
SETUP_FAILED, UNPACK_FAILED, OUTPUTS_FAILED = "SetupFailed", "UnpackFailed", "OutputsFailed"
STEP_FAILURES = {"setup": SETUP_FAILED, "unpack": UNPACK_FAILED, "outputs": OUTPUTS_FAILED}
STEP_MARK = "gpujob: failed_step="


class Code(Model, frozen=True):
    digest: Annotated[str, doc("A hash of the archive.", pattern="^[0-9a-f]+$", maxLength=64)]
    parts: Annotated[int, doc("How many Secrets hold it.", minimum=1, maximum=MAX_PARTS)]
    size: Annotated[int, doc("The archive's length in bytes.", minimum=0)] = 0
    commit: Annotated[str, doc("The git commit that the folder was at.", maxLength=64)] = ""
    dirty: Annotated[bool, doc("Whether the folder had changes that the commit lacks.")] = False

    @property
    def secret(self) -> str:
        """The empty Secret that the jobs own, and that owns the parts."""
        return f"gpujob-code-{self.digest}"

    @property
    def part_secrets(self) -> list[str]:
        return [f"{self.secret}-{number}" for number in range(self.parts)]


def secret_of_variable(variable: Object) -> str | None:
    """The Secret that this entry of `env` reads, if it is one that a client stored for the job."""
    match variable:
        case {"valueFrom": {"secretKeyRef": {"name": str(name)}}}:
            return name if name.startswith(VARIABLES_PREFIX) else None
    return None


def variable_secrets(templates: Iterable[Object]) -> list[str]:
    """The Secrets that these pod templates read secret variables or a function from."""
    names = (
        secret_of_variable(variable)
        for template in templates
        for container in template["spec"]["containers"]
        for variable in container.get("env") or ()
    )
    return [name for name in dict.fromkeys(names) if name]


def failed_step(last_lines: str) -> str | None:
    """The reason for a container that ended with these lines, if its command never began."""
    _, marked, step = last_lines.rpartition(STEP_MARK)
    return STEP_FAILURES.get(step.strip()) if marked else None


# `spec.dev`, of a job that someone works in.
class Dev(Model, frozen=True):
    folder: Annotated[
        str, doc("The folder on the user's machine that it is kept in step with.")
    ] = ""
    packed_at: Annotated[
        str, doc("When spec.code was packed. A pod merges each snapshot into the folder once.")
    ] = ""
