"""A job's place among other jobs: what it comes after, and how many may run beside it."""

from typing import Annotated, Literal

from gpujob.api.model import Model, Subdomain, doc


class After(Model, frozen=True):
    job: Annotated[Subdomain, doc("A job of the same namespace. It need not exist yet.")]
    condition: Annotated[
        Literal["Succeeded", "Finished"],
        doc("Succeeded (the default), or Finished in any way."),
    ] = "Succeeded"


class Concurrency(Model, frozen=True):
    group: Annotated[Subdomain, doc("Any name. The namespace's jobs that give it take turns.")]
    limit: Annotated[int, doc("How many of them may have pods at once.", minimum=1)]
