"""Where a job's files are kept, and where it reads those of other jobs."""

from typing import Annotated

from gpujob.api.model import Model, Subdomain, doc

_PATH = r"^\.gpujob/[a-z0-9][-a-z0-9.]*/[-0-9a-f]+$"


class Folder(Model, frozen=True):
    """The folder of one run."""

    claim: Annotated[Subdomain, doc("The claim that holds it.")]
    path: Annotated[str, doc("Its path on the claim.", pattern=_PATH, maxLength=300)]


class Outputs(Model, frozen=True):
    claim: Annotated[
        Subdomain | None, doc("An existing claim, on which each run gets a folder of its own.")
    ] = None
    disabled: Annotated[bool, doc("Keep nothing: the working folder goes with its pod.")] = False
    resume_from: Annotated[
        Folder | None, doc("An earlier run, with a copy of whose files this job's runs begin.")
    ] = None


class AwaitedOutputs(Model, frozen=True):
    """The outputs of a job or a sweep in `spec.after`."""

    job: Annotated[str, doc("Its name in spec.after.")]
    claim: Annotated[str, doc("The claim that holds them.")]
    path: Annotated[str, doc("For a job, its run's folder on the claim.")] = ""
    sweep_size: Annotated[int, doc("For a sweep, how many jobs it has.")] = 0
