"""Which phase each action leads to. An action that a row does not list changes nothing."""

from gpujob.api.types.policies import Action
from gpujob.api.types.status import Phase

_ENDINGS = {
    Action.TERMINATE_JOB: Phase.TERMINATING,
    Action.COMPLETE_JOB: Phase.COMPLETING,
}
_WHILE_ACTIVE = {
    Action.RESTART_JOB: Phase.RESTARTING,
    Action.RESTART_TASK: Phase.RESTARTING,
    Action.RESTART_PARTITION: Phase.RESTARTING,
    Action.RESTART_POD: Phase.RESTARTING,
    Action.ABORT_JOB: Phase.ABORTING,
    **_ENDINGS,
}
_WHILE_ABORTED = {Action.RESUME_JOB: Phase.RESTARTING, **_ENDINGS}

ON_ACTION: dict[Phase, dict[Action, Phase]] = {
    Phase.PENDING: _WHILE_ACTIVE,
    Phase.RUNNING: _WHILE_ACTIVE,
    Phase.RESTARTING: _WHILE_ACTIVE,
    Phase.ABORTING: _WHILE_ABORTED,
    Phase.ABORTED: _WHILE_ABORTED,
    Phase.TERMINATING: {},
    Phase.COMPLETING: {},
    Phase.TERMINATED: {},
    Phase.SUCCEEDED: {},
    Phase.FAILED: {},
}

ONCE_PODS_STOP = {
    Phase.ABORTING: Phase.ABORTED,
    Phase.TERMINATING: Phase.TERMINATED,
    Phase.COMPLETING: Phase.SUCCEEDED,
}
