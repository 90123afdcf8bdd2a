"""Machines that forbid namespaces: telling whether this is one, and imitating one."""

from functools import cache

from gpujob.local.programs import ensure_programs
from gpujob.local.requirements import allows_sandboxes


@cache
def has_sandboxes():
    return allows_sandboxes(ensure_programs())


def without_namespaces():
    """The words to put before a command, so that it can make no namespace."""
    forbid = ["--unshare-user", "--disable-userns", "--uid", "1000", "--dev-bind", "/", "/"]
    return [ensure_programs().path("bwrap"), *forbid] if has_sandboxes() else []
