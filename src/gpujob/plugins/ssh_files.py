"""Gives a pod's user a `.ssh` folder of their own, copied from the Secret by an init container.

No mount of a Secret can be that. It is read-only and root's, and `fsGroup` makes it readable by
the group, for which ssh refuses root the key. An emptyDir will not do either, since sshd distrusts
a folder that all may write to. So the copy is a folder inside one, made as the user.
"""

from collections.abc import Sequence
from copy import deepcopy

from gpujob.api.draft import PodDraft, literal
from gpujob.api.model import Object

COPIER = "gpujob-ssh"
ROOTS_FOLDER = "/root/.ssh"
_HOME = "/etc/gpujob-ssh"
"""Holds the copy at a path that scripts can name, and is the home of a user who has none."""
FOLDER = f"{_HOME}/.ssh"
_SECRET, _COPY = "gpujob-ssh-secret", "gpujob-ssh-copy"

# These run in the user's image, so they use the shell's built-ins wherever there is one. To make a
# folder there is none, but an image with OpenSSH and no mkdir still has scp.
_COPY_FILES = r"""set -e
secret=$1 copy=$2 spare_home=$3 mounted_at=$4 config=$5
copy() { while IFS= read -r line || [ "$line" ]; do printf '%s\n' "$line"; done; }
while read -r field value _; do [ "$field" != Uid: ] || uid=$value
  [ "$field" != Gid: ] || gid=$value; done </proc/self/status
umask 022
{ [ ! -r /etc/passwd ] || copy </etc/passwd; } >"$copy/passwd"
home=
while IFS=: read -r _ _ id _ _ folder _; do
  [ "$id" != "$uid" ] || home=${home:-$folder}; done <"$copy/passwd"
[ "$home" ] || echo "gpujob:*:$uid:$gid::${home:=$spare_home}:/bin/sh" >>"$copy/passwd"
[ -z "$mounted_at" ] || [ "$uid" = 0 ] || [ "$home/.ssh" = "$mounted_at" ] ||
  echo "user $uid will not find the job's ssh keys; set runAsUser, or --ssh-key-file-path" >&2
umask 077
[ -d "$copy/.ssh" ] || mkdir "$copy/.ssh" || printf 'D0700 0 .ssh\nE\n' | scp -rt "$copy"
cd "$copy/.ssh"
for file in "$secret"/.ssh/*; do copy <"$file" >"${file##*/}"; done
printf %s "$config" >>config
printf '%s\n' "$home" >.home
printf %s "$6" >.link
printf %s "$7" >.wait
"""

# Links, and never over a file: the home may be a volume that outlives the job.
_LINK_AND_RUN = r"""(umask 077; copy=${0%/*}; read -r home <"$copy/.home"
[ -d "$home/.ssh" ] || mkdir "$home/.ssh"
for file in "$copy"/*; do link=$home/.ssh/${file##*/}
  [ -e "$link" ] || ln -s "$file" "$link"
  [ "$link" -ef "$file" ] || echo "$link is not the job's; set --ssh-key-file-path=$home/.ssh" >&2
done)
exec "$@"
"""

# ssh's own ConnectionAttempts looks the name up once, and a pod that has not started has no name.
# Port 22 is also what ssh reports before it has read the image's ssh_config.
_WAIT = r"""[ -z "$GPUJOB_SSH_PROBE" ] || exit 0
export GPUJOB_SSH_PROBE=1
IFS=. read -r start _ </proc/uptime
port=-p$2 told=
[ "$2" != 22 ] || port=
until error=$(ssh -n $port -o BatchMode=yes -o ConnectTimeout=5 -o ConnectionAttempts=1 \
  -o LogLevel=ERROR "$1" : 2>&1); do
  case $error in *"not resolve"*|*"connect to host"*|*exchange*) ;; *) exit 0;; esac
  IFS=. read -r now _ </proc/uptime
  [ $((now - start)) -lt "$3" ] || { echo "$1 did not answer within --ssh-wait=$3" >&2; exit 0; }
  [ "$told" ] || echo "waiting up to $3 s for $1: $error" >&2
  told=1
  sleep 1
done
"""


def waiting_config(hosts: Sequence[str], seconds: int) -> str:
    """Lines that make ssh wait until such a host answers. Any launcher that uses ssh then does."""
    command = f"sh {FOLDER}/.wait '%h' %p {seconds}"
    return f'Match host {",".join(hosts)} exec "{command}"\nMatch all\n'


def is_not_root(pod_spec: Object, container: Object) -> bool:
    """Whether the template runs the container as non-root. An image's user cannot be seen."""
    context = _security_context(pod_spec, container)
    return bool(context.get("runAsUser", context.get("runAsNonRoot")))


def copy_files(pod: PodDraft, source: Object, path: str, config: str) -> None:
    """Mount a copy of the volume `source` at `path`, wherever the first container's user runs.

    `config` is added to the copy's.
    """
    main = pod.main_container
    takers = [c for c in pod.all_containers if _is_same_user(pod.spec, c, main)]
    takers = [c for c in takers if not _mounts(c, path)]
    if not takers:
        return
    volume = {"name": _COPY, "emptyDir": {"medium": "Memory"}}
    for target in (path, FOLDER):
        pod.add_volume(volume, {"mountPath": target, "subPath": ".ssh"}, takers)
    if not_root := is_not_root(pod.spec, main):
        # ssh and sshd refuse a user whom the image does not know.
        alike = [c for c in takers if c.get("image") == main.get("image")]
        pod.add_volume(volume, {"mountPath": "/etc/passwd", "subPath": "passwd"}, alike)

    doubtful_path = path if path == ROOTS_FOLDER and not not_root else ""
    arguments = [f"/{_SECRET}", f"/{_COPY}", _HOME, doubtful_path, config, _LINK_AND_RUN, _WAIT]
    inherited = ("image", "imagePullPolicy", "securityContext")
    copier: Object = {
        "name": COPIER,
        "command": [literal(word) for word in ("sh", "-c", _COPY_FILES, COPIER, *arguments)],
    }
    copier |= {field: deepcopy(main[field]) for field in inherited if field in main}
    pod.add_volume({"name": _SECRET, **source}, {"mountPath": f"/{_SECRET}"}, [copier])
    pod.add_volume(volume, {"mountPath": f"/{_COPY}"}, [copier])
    pod.spec.setdefault("initContainers", []).insert(0, copier)


def link_into_home(pod: PodDraft) -> None:
    """Make a non-root container's command first link the keys into its user's home.

    A mount's path is fixed before anyone has seen the image, so only the command can find that
    home. Call this last: plugins read the command as the user wrote it.
    """
    main = pod.main_container
    misplaced = {"name": _COPY, "mountPath": ROOTS_FOLDER, "subPath": ".ssh"}
    for container in pod.all_containers:
        if (
            misplaced in container.get("volumeMounts", ())
            and is_not_root(pod.spec, main)
            and container.get("image") == main.get("image")
            and container.get("command")
        ):
            container["command"] = ["sh", f"{FOLDER}/.link", *container["command"]]


def _security_context(pod_spec: Object, container: Object) -> Object:
    return {**(pod_spec.get("securityContext") or {}), **(container.get("securityContext") or {})}


def _is_same_user(pod_spec: Object, one: Object, other: Object) -> bool:
    users = [
        _security_context(pod_spec, container).get("runAsUser", container.get("image"))
        for container in (one, other)
    ]
    return bool(users[0] == users[1])


def _mounts(container: Object, path: str) -> bool:
    return any(mount["mountPath"] == path for mount in container.get("volumeMounts", ()))
