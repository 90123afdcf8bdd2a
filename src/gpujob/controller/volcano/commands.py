"""The Commands that vcctl writes, as a job's `request`.

A Command's UID is the request's id. It is deleted only after the status has acknowledged that id,
and the next is offered only after it has gone, so each takes effect exactly once.
"""

from datetime import datetime
from typing import get_args

import msgspec

from gpujob.api.types.policies import JobAction, Request
from gpujob.api.types.resource import Identified, Metadata, OwnerReference
from gpujob.convert import volcano
from gpujob.kube import Resource
from gpujob.runtime import Key

COMMANDS = Resource("bus.volcano.sh/v1alpha1", "Command", "commands")


class Command(msgspec.Struct, Identified, frozen=True):
    metadata: Metadata
    action: str = ""
    target: OwnerReference | None = None

    def as_request(self) -> Request | None:
        """The Command as a request, or None if its action does not apply to a whole job."""
        if self.action not in get_args(JobAction):
            return None
        return msgspec.convert({"id": self.uid, "action": self.action}, Request)


read_command = msgspec.json.Decoder(Command).decode


def target_of(command: Command) -> tuple[Key, ...]:
    target = command.target
    if target and (target.api_version, target.kind) == (volcano.API_VERSION, volcano.KIND):
        return (Key(command.namespace, target.name),)
    return ()


def age_order(command: Command) -> tuple[datetime | None, int]:
    """A sort key, oldest first. A Command is never updated, so its version breaks a tie."""
    return command.metadata.creation_timestamp, int(command.resource_version)
