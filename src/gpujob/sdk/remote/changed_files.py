"""Decides whether a copy is sound, when its source may have been written while it was read.

A checkpoint that is being saved and a log that is being added to both look like a file that
grows. They differ in what replacing an older copy would cost: a log's copy begins with the older
one, so nothing is lost. That is the test, wherever a file may not be finished.
"""

from dataclasses import dataclass, field

from gpujob.sdk.remote.file_trees import Beginning, FileState, Tree, Writer

States = dict[str, FileState]


@dataclass
class Verdict:
    unsound: list[str] = field(default_factory=list)
    """Files whose copies must not be used."""
    doubtful: list[str] = field(default_factory=list)
    """Files that are worth another try, but will do if they are never seen to be finished."""
    unfinished: list[str] = field(default_factory=list)
    """Files that were copied as far as they had been written, and replace nothing."""


async def judge(source: Tree, staged: Tree, target: Tree, before: States, after: States) -> Verdict:
    """Sort out the copied files that changed meanwhile, or are still being written.

    `before` and `after` are the source's states on either side of the transfer.
    """
    verdict = Verdict()
    restless = {name for name in before | after if not _is_still(before.get(name), after.get(name))}
    if not restless:
        return verdict
    copied = await staged.states()
    whole = {name for name in restless if _is_as_before(name, copied, before, after)}
    sizes = {name: copied[name].size for name in sorted(restless - whole) if name in copied}
    # A file that the copy missed is unsound if the target has an older one. A shard that was
    # deleted to be saved again would leave its old copy among the others' new.
    missed = {name: 0 for name in restless if name in before and name not in copied}
    older = await target.beginnings(sizes | missed)
    verdict.unsound += (name for name in missed if name in older)

    moved = {n: size for n, size in sizes.items() if not _is_same(before.get(n), after.get(n))}
    ours, theirs = await staged.beginnings(moved), await source.beginnings(moved)
    shorter = {
        n: older[n].size for n, size in sizes.items() if n in older and older[n].size <= size
    }
    starts = await staged.beginnings(shorter)
    for name, size in sizes.items():
        first, last, old = before.get(name), after.get(name), older.get(name)
        writers = {state.writer for state in (first, last) if state}
        if not (last or old):  # A temporary file.
            continue
        if name in moved and not _has_only_grown(first, ours.get(name), theirs.get(name)):
            verdict.unsound.append(name)
        elif old is None:
            verdict.unfinished += [name] * (Writer.WRITES in writers)
        elif name in starts and starts[name].digest == old.digest:
            continue
        elif Writer.WRITES in writers or (name in moved and size < old.size):
            verdict.unsound.append(name)
        elif size < old.size or (name in moved and Writer.APPENDS not in writers):
            verdict.doubtful.append(name)
    return verdict


def _is_same(first: FileState | None, last: FileState | None) -> bool:
    """Whether nothing wrote to it. Times in whole seconds cannot show that of a recent change."""
    if not (first and last) or (first.is_recent and ".000000000" in first.changed):
        return False
    return (first.inode, first.size, first.changed) == (last.inode, last.size, last.changed)


def _is_still(first: FileState | None, last: FileState | None) -> bool:
    is_open = any(state and state.writer is not Writer.NONE for state in (first, last))
    return _is_same(first, last) and not is_open and not (last and last.is_recent)


def _is_as_before(name: str, copied: States, before: States, after: States) -> bool:
    """Whether a finished file was read whole, and only then deleted or replaced by a rename."""
    first, copy, last = before.get(name), copied.get(name), after.get(name)
    if not (first and copy) or first.writer is not Writer.NONE:
        return False
    is_gone = not last or (last.inode != first.inode and last.writer is Writer.NONE)
    return is_gone and (copy.size, copy.modified) == (first.size, first.modified)


def _has_only_grown(first: FileState | None, copy: Beginning | None, now: Beginning | None) -> bool:
    if not (copy and now):
        return False
    return copy.digest == now.digest and copy.size >= (first.size if first else 0)
