"""Serves SFTP, which `scp` speaks too, with `sh` and coreutils or BusyBox in the pod."""

import errno
import os
import stat
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from dataclasses import dataclass, field

import asyncssh
from asyncssh import SFTPAttrs, SFTPName, SFTPVFSAttrs

from gpujob.kube import KubeError
from gpujob.sdk.errors import JobError
from gpujob.sdk.remote.shell_session import ScriptFailed, ShellSession

# A client asks for small pieces, and each script costs a round trip. So files move in blocks.
_BLOCK = 4 << 20

# Each entry's record begins with two slashes, which no name can hold.
_FACTS = "//%f %s %u %g %X %Y %h"
_LIST = f"""
ls "$1/" >/dev/null && cd "$1" && stat -c '{_FACTS} %n' . .. &&
  find . ! -name . -prune -exec stat -c '{_FACTS} %n' {{}} +
"""
_IS_FREE = '[ ! -e "$2" ] && [ ! -L "$2" ] || { echo File exists >&2; exit 1; }; '
_IS_NO_FOLDER = '[ ! -d "$1" ] || { echo Is a directory >&2; exit 1; }; '
# Each script opens the file anew, so a new file is writable until it is closed.
_CREATE = """
if [ -e "$1" ]; then true >> "$1"
else true >> "$1" && chmod $(printf %o $(($3 & ~0$(umask) | 0200))) "$1" && echo new; fi
"""
_READ = '{ dd bs=1 skip="$2" count=0 2>/dev/null; head -c "$3"; } < "$1"'
_WRITE = '{ dd bs=1 seek="$2" count=0 conv=notrunc 2>/dev/null; cat; } 1<> "$1"'

# Clients act on these errors, such as by making a folder that is missing. Shells word some their
# own way.
_ERRORS = {
    "no such file": errno.ENOENT,
    "nonexistent": errno.ENOENT,
    "permission denied": errno.EACCES,
    "not permitted": errno.EACCES,
    "read-only file system": errno.EROFS,
    "file exists": errno.EEXIST,
    "not a directory": errno.ENOTDIR,
}
_KINDS = {
    stat.S_IFREG: asyncssh.FILEXFER_TYPE_REGULAR,
    stat.S_IFDIR: asyncssh.FILEXFER_TYPE_DIRECTORY,
    stat.S_IFLNK: asyncssh.FILEXFER_TYPE_SYMLINK,
}


@dataclass(eq=False)
class _File:
    path: bytes
    appends: bool
    is_to_be_read_only: bool = False
    unwritten: bytearray = field(default_factory=bytearray)
    unwritten_at: int = 0
    block: bytes | None = None
    """What was read ahead. If it is shorter than `_BLOCK`, the file ends there."""
    block_at: int = 0


class SftpServer(asyncssh.SFTPServer):
    """Answers each SFTP request with a shell script in the pod.

    The base class serves this machine's files, so every request needs its own method here.
    """

    def __init__(
        self,
        channel: "asyncssh.SSHServerChannel[bytes]",
        connect: Callable[[], AbstractAsyncContextManager[ShellSession]],
    ) -> None:
        super().__init__(channel)
        self._connect = connect
        self._stack = AsyncExitStack()
        self._shell: ShellSession | None = None
        self._files: list[_File] = []

    async def exit(self) -> None:
        await self._stack.aclose()
        if self.channel.get_subsystem():  # Without an exit code, scp takes the copy to have failed.
            self.channel.exit(0)

    def format_user(self, uid: int | None) -> str:
        return str(uid)

    def format_group(self, gid: int | None) -> str:
        return str(gid)

    async def open(self, path: bytes, pflags: int, attrs: SFTPAttrs) -> _File:
        file = _File(_safe(path), appends=bool(pflags & asyncssh.FXF_APPEND))
        mode = 0o666 if attrs.permissions is None else stat.S_IMODE(attrs.permissions)
        script = _IS_NO_FOLDER + _IS_FREE * bool(pflags & asyncssh.FXF_EXCL)
        if not pflags & asyncssh.FXF_CREAT:
            script += 'true < "$1" || exit; '
        if pflags & asyncssh.FXF_WRITE:
            script += f"{{ {_CREATE} }}" + ' && true > "$1"' * bool(pflags & asyncssh.FXF_TRUNC)
        is_new = await self._run(script, file.path, file.path, mode)
        file.is_to_be_read_only = bool(is_new) and not mode & stat.S_IWUSR
        self._files.append(file)
        return file

    async def close(self, file_obj: object) -> None:
        self._files.remove(file := _opened(file_obj))
        await self._flush(file)
        if file.is_to_be_read_only:
            await self._run('chmod u-w "$1"', file.path)

    async def read(self, file_obj: object, offset: int, size: int) -> bytes:
        file = _opened(file_obj)
        start = offset - file.block_at
        if file.block is None or start < 0 or start + size > _BLOCK:
            file.block = await self._run(_READ, file.path, offset, _BLOCK)
            file.block_at, start = offset, 0
        return file.block[start : start + size]

    async def write(self, file_obj: object, offset: int, data: bytes) -> int:
        file = _opened(file_obj)
        if offset != file.unwritten_at + len(file.unwritten) or len(file.unwritten) >= _BLOCK:
            await self._flush(file)
            file.unwritten_at = offset
        file.unwritten += data
        file.block = None
        return len(data)

    async def fsync(self, file_obj: object) -> None:
        await self._run('sync "$1"', _opened(file_obj).path)

    async def stat(self, path: bytes) -> SFTPAttrs:
        return _attrs((await self._run(f"stat -Lc '{_FACTS}' \"$1\"", _safe(path))).split())

    async def lstat(self, path: bytes) -> SFTPAttrs:
        return _attrs((await self._run(f"stat -c '{_FACTS}' \"$1\"", _safe(path))).split())

    async def fstat(self, file_obj: object) -> SFTPAttrs:
        return await self.stat(_opened(file_obj).path)

    async def setstat(self, path: bytes, attrs: SFTPAttrs) -> None:
        await self._set(path, attrs, "")

    async def lsetstat(self, path: bytes, attrs: SFTPAttrs) -> None:
        is_link = stat.S_ISLNK((await self.lstat(path)).permissions or 0)
        if is_link and (attrs.size, attrs.permissions) != (None, None):
            raise asyncssh.SFTPOpUnsupported("a link has no size or mode of its own")
        await self._set(path, attrs, "-h" * is_link)

    async def fsetstat(self, file_obj: object, attrs: SFTPAttrs) -> None:
        file = _opened(file_obj)
        file.block = None
        await self.setstat(file.path, attrs)
        file.is_to_be_read_only &= attrs.permissions is None

    async def scandir(self, path: bytes) -> AsyncIterator["SFTPName[bytes]"]:
        for record in (await self._run(_LIST, _safe(path))).removesuffix(b"\n").split(b"\n//"):
            *facts, name = record.split(b" ", _FACTS.count("%"))
            yield SFTPName(name.removeprefix(b"./"), attrs=_attrs(facts))

    async def realpath(self, path: bytes) -> bytes:
        script = 'readlink -f "$1" || { echo No such file or directory >&2; exit 1; }'
        return (await self._run(script, _safe(path))).removesuffix(b"\n")

    async def readlink(self, path: bytes) -> bytes:
        return (await self._run('readlink -v "$1"', _safe(path))).removesuffix(b"\n")

    async def remove(self, path: bytes) -> None:
        await self._run('rm "$1"', _safe(path))

    async def mkdir(self, path: bytes, attrs: SFTPAttrs) -> None:
        mode = 0o777 if attrs.permissions is None else attrs.permissions & 0o777
        script = 'umask $(printf %o $((~$2 & 0777 | 0$(umask)))) && mkdir "$1"'
        await self._run(script, _safe(path), mode)

    async def rmdir(self, path: bytes) -> None:
        await self._run('rmdir "$1"', _safe(path))

    async def rename(self, oldpath: bytes, newpath: bytes) -> None:
        await self._move(_IS_FREE + 'mv "$1" "$2"', _safe(oldpath), _safe(newpath))

    async def posix_rename(self, oldpath: bytes, newpath: bytes) -> None:
        # Only a newer `mv` has -T, without which it would move the file into a folder of that name.
        script = 'if [ -d "$2" ]; then mv -fT "$1" "$2"; else mv -f "$1" "$2"; fi'
        await self._move(script, _safe(oldpath), _safe(newpath))

    async def symlink(self, oldpath: bytes, newpath: bytes) -> None:
        await self._run(_IS_FREE + 'ln -s -- "$1" "$2"', oldpath, _safe(newpath))

    async def link(self, oldpath: bytes, newpath: bytes) -> None:
        await self._run(_IS_FREE + 'ln "$1" "$2"', _safe(oldpath), _safe(newpath))

    async def statvfs(self, path: bytes) -> SFTPVFSAttrs:
        said = await self._run("stat -fc '%s %S %b %f %a %c %d %d 0 0 %l' \"$1\"", _safe(path))
        return SFTPVFSAttrs(*map(int, said.split()))

    async def fstatvfs(self, file_obj: object) -> SFTPVFSAttrs:
        return await self.statvfs(_opened(file_obj).path)

    async def _set(self, path: bytes, attrs: SFTPAttrs, flag: str) -> None:
        steps = []
        if attrs.size is not None:
            steps.append(f'dd if=/dev/null of="$1" bs=1 seek={attrs.size}')
        if attrs.uid is not None:
            steps.append(f'chown {flag} {attrs.uid}:{attrs.gid} "$1"')
        if attrs.permissions is not None:
            steps.append(f'chmod {stat.S_IMODE(attrs.permissions):o} "$1"')
        if attrs.mtime is not None:
            steps.append(f'touch -c {flag} -d @{attrs.mtime} "$1"')
        await self._run(" && ".join(steps), _safe(path))

    async def _move(self, script: str, old: bytes, new: bytes) -> None:
        await self._run(script, old, new)
        for file in self._files:
            if file.path == old:
                file.path = new

    async def _flush(self, file: _File) -> None:
        if data := bytes(file.unwritten):
            file.unwritten.clear()
            at, file.unwritten_at = file.unwritten_at, file.unwritten_at + len(data)
            await self._ask('cat >> "$1"' if file.appends else _WRITE, file.path, at, data=data)

    async def _run(self, script: str, *arguments: str | bytes | int) -> bytes:
        """Run a script that sees all that the client has written so far."""
        for file in self._files:
            await self._flush(file)
        return await self._ask(script, *arguments)

    async def _ask(self, script: str, *arguments: str | bytes | int, data: bytes = b"") -> bytes:
        try:
            self._shell = self._shell or await self._stack.enter_async_context(self._connect())
            return await self._shell.run(script, *arguments, data=data)
        except ScriptFailed as error:
            cause = str(error).rpartition(": ")[2].lower()
            number = next((n for words, n in _ERRORS.items() if words in cause), errno.EIO)
            if number != errno.EIO:
                raise OSError(number, os.strerror(number)) from None
            self._tell(error)
            raise asyncssh.SFTPFailure(str(error)) from None
        except (JobError, KubeError) as error:
            self._tell(error)
            raise asyncssh.SFTPFailure(str(error)) from None

    def _tell(self, error: Exception) -> None:
        """Print the cause, such as a full disk, since a client shows no more than "Failure"."""
        if not self.channel.is_closing():
            self.channel.write_stderr(f"gpujob: {error}\n".encode())


def _opened(file: object) -> _File:
    assert isinstance(file, _File)
    return file


def _safe(path: bytes) -> bytes:
    """Put "./" before a relative path, so that it is taken for no option and CDPATH is ignored."""
    return path if path.startswith((b"/", b"./")) else b"./" + path


def _attrs(facts: list[bytes]) -> SFTPAttrs:
    size, uid, gid, atime, mtime, nlink = map(int, facts[1:])
    mode = int(facts[0].removeprefix(b"//"), 16)
    kind = _KINDS.get(stat.S_IFMT(mode), asyncssh.FILEXFER_TYPE_SPECIAL)
    attrs = SFTPAttrs(kind, size, uid=uid, gid=gid, permissions=mode, nlink=nlink)
    attrs.atime, attrs.mtime = max(atime, 0), max(mtime, 0)  # SFTP has no times before 1970.
    return attrs
