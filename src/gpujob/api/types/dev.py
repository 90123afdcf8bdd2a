"""`spec.dev`: a job that someone works in."""

from typing import Annotated

from gpujob.api.model import Model, doc


class Dev(Model, frozen=True):
    folder: Annotated[
        str, doc("The folder on the user's machine that it is kept in step with.")
    ] = ""
    packed_at: Annotated[
        str, doc("When spec.code was packed. A pod merges each snapshot into the folder once.")
    ] = ""
