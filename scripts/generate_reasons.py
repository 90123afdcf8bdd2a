"""Writes docs/reasons.md from the reasons' own descriptions."""

import ast
import inspect
from itertools import pairwise
from pathlib import Path

from gpujob.api.reasons.cause import CauseReason
from gpujob.api.reasons.waiting import WaitReason

TARGET = Path(__file__).parents[1] / "docs" / "reasons.md"

INTRODUCTION = """\
# Reasons

<!-- Written by `make generate`. -->

A job's status says as data why it waits, and why it restarts or has stopped:

```yaml
waiting: {reason: QuotaExceeded, kind: ResourceQuota, name: team-a, refused: Pod/train-worker-3}
cause: {reason: PodFailed, pod: train-worker-3, attempt: 2, exitCode: 1, exhausted: maxRetry}
```

`status.message` and `status.reason` are made from these. Programs should read the data, since a
sentence may be reworded, and show `message` for a reason that they do not know or a status that has
neither field. [fields.md](fields.md) describes each field."""

CAUSES = """\
A cause stays until the restart is over, or for as long as the job is stopped. One that a policy
acted on has its `action`. A restart that spends a retry has `retry` and `limit`, and a job that has
no restart left has `exhausted` and `limit`."""


def table(reasons):
    body = ast.parse(inspect.getsource(reasons)).body[0].body
    rows = (
        f"| `{member.value.value}` | {meaning.value.value} |"
        for member, meaning in pairwise(body)
        if isinstance(member, ast.Assign)
    )
    return "\n".join(["| Reason | Meaning, and the fields that it sets |", "|---|---|", *rows])


def text():
    parts = ["## Waiting", table(WaitReason), "## Causes", CAUSES, table(CauseReason)]
    return "\n\n".join([INTRODUCTION, *parts]) + "\n"


if __name__ == "__main__":
    TARGET.write_text(text())
