"""Who submits a job. It is their own account, a courtesy to colleagues, and proves nothing."""

import getpass
import os

from gpujob.api.model import Object
from gpujob.api.names import USER_ANNOTATION
from gpujob.api.printable import printable


def current_user() -> str:
    """`$GPUJOB_USER`, or the login name. A whole team may share one Kubernetes identity."""
    try:
        return printable(os.environ.get("GPUJOB_USER", "").strip() or getpass.getuser())
    except (KeyError, OSError):  # In a container, a user often has no name.
        return f"uid-{os.getuid()}"


def with_user(document: Object) -> Object:
    """The job as this user's, though it may be a copy of someone else's."""
    metadata = document["metadata"]
    annotations = (metadata.get("annotations") or {}) | {USER_ANNOTATION: current_user()}
    return document | {"metadata": metadata | {"annotations": annotations}}
