"""The end of a copy that is in a pod, reached through `sh` and the usual small tools."""

import os
import re
from collections.abc import AsyncIterable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import PurePosixPath

from gpujob.api.printable import printable
from gpujob.kube import Client
from gpujob.kube.exec import ExecError, Write, run_command
from gpujob.sdk.errors import JobError
from gpujob.sdk.remote.file_trees import Beginning, FileState, Writer, add_writer, staging_name
from gpujob.sdk.remote.ranks import Rank
from gpujob.sdk.warn import warn

STAGED_NAME = "copy"

_COMPLAINT_BYTES = 2000
_ARGUMENT_BYTES = 1500  # They travel in a URL, escaped, and proxies limit its length.
_RECENT_SECONDS = 2
# GNU tar's remarks on a running job's files. Whether they matter is found out afterwards.
_REMARK = re.compile(r"Removing leading|file changed as we read it|File removed before we read it")

# Paths are arguments, never part of a script. GNU tar would read a backslash in one as an escape.
_PREAMBLE = "export LC_ALL=C TAR_OPTIONS=--no-unquote; "
_LOOK = """
for tool in tar find stat head sha256sum grep; do
  command -v $tool >/dev/null || { echo "no $tool"; exit; }
done
if [ -d "$1" ]; then echo folder
elif [ -f "$1" ]; then echo file
elif [ -e "$1" ]; then echo special
elif [ -d "$2" ]; then echo absent
else echo no-parent; fi
"""
# Each file's record begins with two slashes, which no name can hold. `$2` may limit the records.
_STATES = """
exec 2>/dev/null
date +%s
stat -Lc '%n %d %i' /proc/[0-9]*/fd/*
grep '^flags:' /proc/[0-9]*/fdinfo/*
format='//%d %i %s %Y %Z %z|'
each_file() { cd "$1" && find . -type f -exec stat -c "$format%n" {} +; }
if [ -d "$1" ] && [ "$2" ]; then each_file "$1" | head -n "${2#./}"
elif [ -d "$1" ]; then each_file "$1"
else stat -Lc "$format" "$1"; fi
exit 0
"""
_OPEN_FILE = re.compile(r"^/proc/(\d+)/fd/(\d+) (\d+) (\d+)$", re.MULTILINE)
_OPEN_FLAGS = re.compile(r"^/proc/(\d+)/fdinfo/(\d+):flags:\s+([0-7]+)$", re.MULTILINE)
_BEGINNINGS = """
while [ $# -gt 0 ]; do
  if [ -f "$1" ] && size=$(stat -Lc %s "$1"); then echo $size $(head -c "${2#./}" "$1" | sha256sum)
  else echo none; fi
  shift 2
done
"""
_RECEIVE = 'mkdir "$1" && cd "$1" && { tar -xmof - || { cd "$OLDPWD"; rm -rf "$1"; exit 2; }; }'
_REMOVE = 'rm -rf "$@"'
# It outlives a lost connection, and first takes a new name so that no clean-up can cut it short.
# A folder may hold mount points, so a file moves next to its namesake before it replaces that.
_COMMIT = f"""
trap '' HUP INT TERM PIPE
stage=$1.ready replace=${{3#./}} near=${{1##*/}}.next
mv "$1" "$stage" || exit
merge() {{
  if [ -d "$2" ] && [ ! -L "$2" ] && [ -d "$3" ]; then
    for entry in "$2"/* "$2"/.[!.]* "$2"/..?*; do
      [ -e "$entry" ] || [ -L "$entry" ] || continue
      merge $1 "$entry" "$3/${{entry##*/}}" || return
    done
  elif [ $1 = check ]; then
    if [ ! -e "$3" ] || [ -L "$3" ]; then :
    elif [ -d "$3" ]; then echo "$3 is a folder" >&2; return 2
    elif [ -d "$2" ] && [ ! -L "$2" ]; then echo "$3 is not a folder" >&2; return 2; fi
    [ -w "${{3%/*}}/" ] || {{ echo "cannot write to ${{3%/*}}" >&2; return 2; }}
  elif [ ! -e "$3" ] && [ ! -L "$3" ]; then mv "$2" "$3"
  elif [ $replace = True ]; then
    mv "$2" "${{3%/*}}/$near" && {{ [ ! -d "$3" ] || rm "$3"; }} && mv -f "${{3%/*}}/$near" "$3" ||
      {{ rm -rf "${{3%/*}}/$near"; return 2; }}
  fi
}}
copy=$stage/{STAGED_NAME}
mkdir -p "${{2%/*}}/" && merge check "$copy" "$2" && merge move "$copy" "$2"
status=$?
rm -rf "$stage"
exit $status
"""


@dataclass(frozen=True, slots=True)
class PodShell:
    client: Client
    namespace: str
    rank: Rank

    async def look(self, path: str) -> str:
        """What is there: `folder`, `file`, `special`, `absent` or `no-parent`."""
        pure = PurePosixPath(path)
        try:
            kind = (await self.ask(_LOOK, str(pure), str(pure.parent))).strip()
        except ExecError as error:
            raise JobError(printable(f"copying needs sh and tar in the image: {error}")) from None
        if kind.startswith("no "):
            raise JobError(printable(f"the image of {self.rank} has {kind}, which copying needs"))
        return kind

    async def ask(self, script: str, *paths: str) -> str:
        answer = bytearray()

        async def collect(data: bytes) -> None:
            answer.extend(data)

        await self.run(script, *paths, out=collect)
        return os.fsdecode(bytes(answer))

    async def run(
        self,
        script: str,
        *paths: str,
        stdin: AsyncIterable[bytes] | None = None,
        out: Write | None = None,
    ) -> None:
        complaint = bytearray()

        async def complain(data: bytes) -> None:
            complaint.extend(data[: _COMPLAINT_BYTES * 100 - len(complaint)])

        # After "./", no name is taken for an option or looked for in CDPATH.
        arguments = [path if path.startswith("/") else f"./{path}" for path in paths]
        code = await run_command(
            self.client,
            self.rank.pod,
            ["sh", "-c", _PREAMBLE + script, "sh", *arguments],
            namespace=self.namespace,
            container=self.rank.container,
            stdin=stdin,
            stdout=out or complain,
            stderr=complain,
        )
        lines = printable(complaint.decode(errors="replace")).splitlines()
        errors = [line for line in lines if not _REMARK.search(line)]
        if code and not (code == 1 and lines and not errors):
            why = "\n".join(errors)[:_COMPLAINT_BYTES] or f"exit code {code}"
            raise JobError(f"the copy failed on {self.rank}: {why}")


@dataclass(frozen=True)
class PodTree:
    shell: PodShell
    root: str

    async def states(self, limit: int | None = None) -> dict[str, FileState]:
        """The state of each file in the tree, by its path.

        With `limit`, it warns if there are more files than that, and gives only so many.
        """
        most = [] if limit is None else [str(limit + 1)]
        answer = await self.shell.ask(_STATES, self.root, *most)
        head, *records = answer.removesuffix("\n").split("\n//")
        if limit is not None and len(records) > limit:
            warn(f"there are more than {limit:,} files, and only so many were listed")
            del records[limit:]
        inodes = {(p, n): (int(dev), int(inode)) for p, n, dev, inode in _OPEN_FILE.findall(head)}
        writers: dict[tuple[int, int], Writer] = {}
        for process, number, flags in _OPEN_FLAGS.findall(head):
            if inode := inodes.get((process, number)):
                add_writer(writers, inode, int(flags, 8))
        states = {}
        try:
            now = int(head.partition("\n")[0])
            for record in records:
                facts, _, path = record.partition("|")
                *numbers, changed = facts.split(" ", 5)
                device, number, size, modified, second = map(int, numbers)
                writer = writers.get((device, number), Writer.NONE)
                is_recent = now - second < _RECENT_SECONDS
                name = path.removeprefix("./")
                states[name] = FileState(
                    (device, number), size, modified, changed, writer, is_recent
                )
        except ValueError:
            raise JobError(f"cannot read what stat says on {self.shell.rank}") from None
        return states

    async def beginnings(self, lengths: Mapping[str, int]) -> dict[str, Beginning]:
        found = {}
        for names in _batches(lengths):
            pairs = ((self.path_of(name), str(lengths[name])) for name in names)
            answer = await self.shell.ask(_BEGINNINGS, *(word for pair in pairs for word in pair))
            for name, line in zip(names, answer.splitlines(), strict=False):
                if said := re.match(r"(\d+) (\w+)", line):
                    found[name] = Beginning(int(said[1]), said[2])
        return found

    def path_of(self, name: str) -> str:
        return f"{self.root}/{name}" if name else self.root


@dataclass(frozen=True)
class StagedInPod(PodTree):
    folder: str
    """The hidden folder that holds the copy."""
    target: str

    @classmethod
    def within(cls, shell: PodShell, parent: str, target: str) -> "StagedInPod":
        folder = str(PurePosixPath(parent, staging_name()))
        return cls(shell, f"{folder}/{STAGED_NAME}", folder, target)

    async def receive(self, archive: AsyncIterable[bytes]) -> None:
        await self.shell.run(_RECEIVE, self.folder, stdin=archive)

    async def commit(self, *, replace: bool, omit: list[str]) -> None:
        for names in _batches(omit):
            await self.shell.run(_REMOVE, *map(self.path_of, names))
        await self.shell.run(_COMMIT, self.folder, self.target, str(replace))

    async def remove(self) -> None:
        await self.shell.run(_REMOVE, self.folder)


def _batches(names: Iterable[str]) -> Iterator[list[str]]:
    batch: list[str] = []
    for name in names:
        if batch and sum(len(other) + 100 for other in batch) > _ARGUMENT_BYTES:
            yield batch
            batch = []
        batch.append(name)
    if batch:
        yield batch
