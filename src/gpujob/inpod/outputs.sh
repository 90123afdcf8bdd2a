# Makes a folder on the job's claim the working folder of every pod: `sh outputs.sh STEP`.
#
# The code is unpacked and set up in a folder of the pod's own. That is then renamed, and a link to
# the shared folder takes its place, so that paths which `setup` recorded lead to the claim too.
# The shared folder has a real folder for each of the pod's, and in them:
#   - copies of the scripts, since Python resolves links, and scripts write beside themselves;
#   - links for all other files, and for whole environments. Each pod sees its own through them.
# So a new file is on the claim at once. A write through a link is copied there by `keep`, and takes
# the link's place when no pod is left that could still read its own file through it.
#
# A data set, which is a folder of many entries that `setup` made, also gets a single link. What is
# written in it is kept in the same way, and `start` copies the new files to each pod's own folder.
#
# Beside the shared folder, the run's folder has:
#   started   whose time and owner are the run's
#   sent      the paths of the links and copies, which are no outputs
#   stamp     whose time a copy has until something changes it
#   version   which snapshot and which run of `setup` the copies are from
#   locks/    what one pod does for all, and which pods are running

# Step: run the command and then `keep`, in a pod that has no Python for a supervisor. This comes
# before any variable is set, which could be one that the user has exported.
if [ "$1" = run ]; then
  shift
  . "${0%/*}/child.sh"
  start() { unset $GPUJOB_LAUNCH GPUJOB_LAUNCH; exec "$@"; }
  gpujob_run_child start "$@"
  status=$?
  sh "$0" keep || [ $status != 0 ] || { echo "gpujob: failed_step=outputs"; exit 1; }
  exit $status
fi

run=$GPUJOB_LAUNCH_OUTPUTS shared=$GPUJOB_LAUNCH_SHARED_FOLDER state=$GPUJOB_LAUNCH_STATE
code=$GPUJOB_LAUNCH_CODE own=$GPUJOB_LAUNCH_OWN_CODE
pod=$GPUJOB_TASK-$GPUJOB_INDEX running=$run/locks/running-$GPUJOB_ATTEMPT
script=$0 CHANGED=.gpujob-changed MOST_ENTRIES=1000 BATCH=200 MOST_WAITS=400
umask 002

fail() {
  # A trial write prints the cause, such as a full disk, which a shell's own errors may leave out.
  { echo trial | cat > "$run/trial-$pod"; rm -f "$run/trial-$pod"; } 2>&1 | grep -i 'space\|quota'
  echo "gpujob: user $(id -u) cannot write to the claim $GPUJOB_LAUNCH_OUTPUTS_CLAIM"
  exit 1
}
pause() { sleep 0.05 2>/dev/null || sleep 1; }
exists() { [ -e "$1" ] || [ -L "$1" ]; }
is_script() { case $1 in *.py | *.sh) [ ! -L "$1" ] && [ -f "$1" ] ;; *) false ;; esac }
has_stamp() { [ -f "$1" ] && ! [ "$1" -nt "$run/stamp" ] && ! [ "$1" -ot "$run/stamp" ]; }
is_ours() { [ -L "$1" ] && case $(readlink "$1") in */own-code-*/*) ;; *) false ;; esac }

# Some shells compare times in whole seconds, so a time that a write must move is set a little back.
touch_earlier() { touch -d "@$(($(date +%s) - 2))" "$1"; }

is_folder() { [ -d "$1" ] && [ ! -L "$1" ]; }

is_environment() {
  case ${1##*/} in .git | node_modules | *.egg-info | *.dist-info) return ;; esac
  for sign in "$1/pyvenv.cfg" "$1/conda-meta" "$1"/*.dist-info; do
    [ ! -e "$sign" ] || return 0
  done
  return 1
}

# Whether a folder is linked as a whole: an environment, or a data set.
is_linked_whole() {
  ! is_environment "$1" || return 0
  set -- "$1" "$1"/*
  [ $# -gt $MOST_ENTRIES ] && ! grep -qxF -e "$1" "$state/sent-folders"
}

# Whether an entry that `walk` did not enter is a data set.
is_data_set() { is_folder "$1" && ! is_environment "$1"; }

# `for_written FOLDER COMMAND...` gives the command the files there that have been written.
for_written() {
  local folder="$1"
  shift
  find "$folder" -name __pycache__ -prune -o -type f -newer "$state/unchanged" -print0 |
    xargs -0 -r "$@"
}

# walk ON_FOLDER ON_FILES FOLDER goes through the current folder's tree. It calls `ON_FOLDER PATH`,
# and then `ON_FILES PATH ENTRY...` for what that holds, some hundreds of entries at a time.
walk() {
  local on_folder="$1" on_files="$2" folder="$3" path
  $on_folder "$folder"
  set --
  for path in "$folder"/* "$folder"/.[!.]* "$folder"/..?*; do
    if ! exists "$path" || [ "${path##*/}" = __pycache__ ]; then continue
    elif is_folder "$path" && ! is_linked_whole "$path"; then
      walk "$on_folder" "$on_files" "$path"
    else set -- "$@" "$path"; fi
    if [ $# = $BATCH ]; then $on_files "$folder" "$@"; set --; fi
  done
  [ $# = 0 ] || $on_files "$folder" "$@"
}

# `once NAME COMMAND...` runs the command in one of the job's pods, and makes the others wait for
# it. If that pod is killed meanwhile, the one that replaces it takes over.
once() {
  local lock="$run/locks/$1"
  shift
  # Reading the folder makes an NFS client look again for a file that was missing.
  while : "$run"/locks/*; [ ! -e "$lock.done" ]; do
    if ln -s "$pod" "$lock" 2>/dev/null || [ "$(readlink "$lock")" = "$pod" ]; then
      ("$@") && touch "$lock.done" || { rm -f "$lock"; exit 1; }
    elif [ -L "$lock" ]; then pause
    else ln -s "$pod" "$lock" || [ -L "$lock" ] || fail; fi
  done
}

# Step: before the code is unpacked.
prepare() {
  mkdir -p "$run/locks" && (umask 77; [ -e "$run/started" ] || touch "$run/started") || fail
  [ -w "$shared" ] || fail
  [ -z "$GPUJOB_LAUNCH_RESUME_FROM" ] || once resume resume || exit
  # The runtime has made the folder as root, or an earlier container of this pod has left it.
  [ -z "$code" ] || { rm -rf "$code" "$own" && mkdir "$code"; }
}

resume() {
  local old="$GPUJOB_LAUNCH_RESUME_FROM" path
  [ -e "$old/started" ] || { echo "gpujob: the outputs to resume from are gone"; exit 1; }
  echo "gpujob: copying the outputs to resume from"
  for path in "$old"/files/* "$old"/files/.[!.]* "$old"/files/..?*; do
    ! exists "$path" || cp -pRPf "$path" "$shared" || fail
  done
  [ ! -f "$old/sent" ] || cp -p "$old/sent" "$old/stamp" "$run" || fail
}

# Step: between unpacking and `setup`.
unpacked() {
  cd "$code" && touch_earlier "$state/unchanged" && find . -type d > "$state/sent-folders" &&
    find . -type f -exec touch -r "$state/unchanged" {} + || exit
  printf '%s\n' "$GPUJOB_LAUNCH_CODE_MOUNTS" | while IFS= read -r path; do
    [ "$path" ] || continue
    mkdir -p "$(dirname "./$path")" && rm -rf "./$path" &&
      ln -s "${code%/*}/mounts/$path" "./$path" || exit
  done
}

# Step: after `setup`. Other pods may be running, so it only adds what the shared folder lacks.
share() {
  mv "$code" "$own" && ln -s "$shared" "$code" && cd "$own" || exit
  : > "$state/made-scripts"
  : > "$state/made-files"
  : > "$state/data-sets"
  walk add_folder settle_and_link .
  # Where pods are plain processes, a link cannot lead to a different file in each of them.
  while IFS= read -r path; do
    [ "$shared/$path" -ef "$path" ] || ! is_ours "$shared/$path" || cmp -s "$shared/$path" "$path" ||
      echo "gpujob: setup made $path differently in each pod, but on this cluster all pods see" \
        'the same one; write it to $TMPDIR, or run with --no-outputs'
  done < "$state/made-files"
}

add_folder() { exists "$shared/$1" || mkdir -p "$shared/$1" || fail; }

# Makes a relative link, to a folder or to nothing yet, lead into the shared folder.
lead_to_shared() {
  local target="$(readlink "$1")"
  case $target in /*) ;; *) ln -sfn "$shared/${1%/*}/$target" "$1" ;; esac
}

# Gives what `setup` wrote the time of the sent files, so that `keep` can tell later changes.
settle_and_link() {
  local folder="$1" path
  shift
  for path; do
    [ ! -L "$path" ] || [ -f "$path" ] || lead_to_shared "$path"
    if is_data_set "$path"; then
      printf '%s\n' "$path" >> "$state/data-sets"
      for_written "$path" touch -r "$state/unchanged"
    fi
    [ -f "$path" ] && [ ! -L "$path" ] && [ "$path" -nt "$state/unchanged" ] || continue
    if is_script "$path"; then printf '%s\n' "$path" >> "$state/made-scripts"
    else printf '%s\n' "$path" >> "$state/made-files"; fi
    printf '%s\0' "$path"
  done > "$state/made"
  # Most folders have nothing new, and then need no process.
  [ ! -s "$state/made" ] || xargs -0 touch -r "$state/unchanged" < "$state/made"
  [ ! -d "$shared/$folder" ] || link "$folder" "$@"
}

# Links those of a folder's entries that are no scripts, and that the shared folder lacks.
link() {
  local folder="$1" path
  shift
  for path; do
    shift
    is_script "$path" || [ -e "$shared/$path" ] && continue
    if [ -e "$path" ] && is_ours "$shared/$path"; then rm -f "$shared/$path"; fi  # Another run's.
    exists "$shared/$path" || set -- "$@" "$own/${path#./}"
  done
  # Another pod may be making the same links.
  [ $# = 0 ] || ln -s "$@" "$shared/$folder" 2>/dev/null || for path; do
    path=${path#"$own"/}
    exists "$shared/$path" || ln -s "$own/$path" "$shared/$folder" || exists "$shared/$path" || fail
  done
}

# Step: after the supervisor has written the files of a new snapshot, which it has listed.
resent() {
  cd "$own" && touch_earlier "$state/unchanged" || exit
  while IFS= read -r path; do
    if [ -L "$path" ]; then [ -f "$path" ] || lead_to_shared "$path"
    elif [ -d "$path" ]; then printf '%s\n' "$path" >> "$state/sent-folders"
    else printf '%s\0' "$path"; fi
  done < "$state/resent" | xargs -0 -r touch -c -r "$state/unchanged"
}

# Step: before each attempt's command, when no process of an earlier attempt is left.
start() {
  cd "$own" || exit
  # A job's only pod is replaced within the attempt, and must find the sent files renewed as well.
  set -- "$running".begun/*
  if [ "$*" = "$running.begun/$pod" ]; then reset; else once "attempt-$GPUJOB_ATTEMPT" reset; fi
  mkdir -p "$running" "$running.begun" &&
    touch "$running/$pod" "$running.begun/$pod" "$state/started" || fail
  # This pod may begin after another has ended, and published its changes.
  await_moves
  [ ! -e "$running.published" ] || moving unpublish || exit
  await_moves
  while IFS= read -r path; do
    [ ! -d "$shared/$CHANGED/$path" ] ||
      (cd "$shared/$CHANGED" && find "$path" -type f -exec sh "$script" copy_to_own {} +) || exit
  done < "$state/data-sets"
  # A script that `setup` wrote differently in this pod must be each pod's own after all.
  while IFS= read -r path; do
    [ ! -f "$path" ] || cmp -s "$path" "$shared/$path" || relink "$path" || fail
  done < "$state/made-scripts"
}

# `moving COMMAND` marks this pod as swapping files and links while the command runs. The mark comes
# before any look at who runs, and a starting pod says that it runs before it looks for marks. So at
# least one of the two sees the other.
moving() {
  touch "$running.moving.$pod" || fail
  ("$@")
  set -- $?
  rm -f "$running.moving.$pod"
  return "$1"
}

# Waits until no pod has that mark. It gives up at last, since a killed pod leaves its mark behind.
await_moves() {
  local left=$MOST_WAITS
  while set -- "$running".moving.*; [ -e "$1" ] && [ $((left -= 1)) -ge 0 ]; do pause; done
}

# Puts links back in place of the files that were published earlier in this attempt.
unpublish() {
  mv "$running.published" "$running.$pod" 2>/dev/null || return 0
  while IFS= read -r path; do
    if is_folder "$shared/$path"; then unpublish_data_set "$path"
    elif [ -L "$shared/$path" ] || [ ! -f "$shared/$path" ]; then continue
    else replace "$CHANGED/$path" cp -p "$shared/$path"; fi && relink "$path" || fail
  done < "$running.$pod"
}

# Makes room for a data set's link, and leaves what was written in it where `keep` had put it.
unpublish_data_set() {
  ! exists "$shared/$CHANGED/$1" && mkdir -p "$shared/$CHANGED/${1%/*}" &&
    mv "$shared/$1" "$shared/$CHANGED/$1"
}

# Gives this pod the files that earlier attempts added to a data set.
copy_to_own() {
  for path; do
    exists "$own/$path" || [ "${path##*/.gpujob-}" != "$path" ] && continue
    mkdir -p "$own/${path%/*}" && cp "$path" "$own/$path" &&
      touch -r "$state/unchanged" "$own/$path" || exit
  done
}

# Puts the sent files back as `setup` left them. A new pod, or one with other code, renews all.
reset() {
  local version="$GPUJOB_LAUNCH_SNAPSHOT ${GPUJOB_LAUNCH_SETUP_RUN:-0}" present=
  (publish) 3> /dev/null  # The last pod of the attempt before may have been killed.
  [ ! -f "$run/version" ] || read -r present < "$run/version"
  if [ ! -e "$state/started" ] || [ "$present" != "$version" ]; then
    rm -f "$run/version" && remove_outdated
    rm -f "$run/stamp" && touch -r "$state/unchanged" "$run/stamp" || fail
  fi
  walk reset_folder reset_files . 3> "$run/sent.new" && mv -f "$run/sent.new" "$run/sent" || fail
  [ -f "$run/version" ] || echo "$version" > "$run/version" || fail
}

# Deletes what was sent before, with the bytecode that was made from it and the folders that it left.
remove_outdated() {
  [ -f "$run/sent" ] || return 0
  while IFS= read -r path; do
    ! is_outdated "$path" || printf '%s\0' "$shared/$path"
    case $path in *.py) [ ! -d "$shared/${path%/*}/__pycache__" ] ||
      printf '%s\0' "$shared/${path%/*}/__pycache__" ;; esac
  done < "$run/sent" | xargs -0 -r rm -rf
  while IFS= read -r path; do
    while path=${path%/*}; [ "$path" != . ] && [ ! -d "$path" ] && [ -d "$shared/$path" ]; do
      rmdir "$shared/$path" 2>/dev/null || break
    done
  done < "$run/sent"
}

# Whether a path that was sent before is an unchanged copy, or a link to a file that is now gone.
is_outdated() {
  if [ -L "$shared/$1" ]; then ! exists "$1" && { [ ! -e "$shared/$1" ] || is_ours "$shared/$1"; }
  else has_stamp "$shared/$1"; fi
}

reset_folder() {
  ! is_ours "$shared/$1" || rm -f "$shared/$1" || fail  # It was a file in the snapshot before.
  [ -d "$shared/$1" ] || ! exists "$shared/$1" || set_aside "$1"
  add_folder "$1"
}

reset_files() {
  local folder="$1" path
  shift
  printf '%s\n' "$@" >&3 || fail
  for path; do
    if is_script "$path"; then [ ! -L "$shared/$path" ] && has_stamp "$shared/$path"
    else [ "$shared/$path" -ef "$path" ]; fi && continue
    is_data_set "$path" && is_folder "$shared/$path" && unpublish_data_set "$path"
    ! exists "$shared/$path" || set_aside "$path"
  done
  link "$folder" "$@"
  for path; do
    shift
    ! is_script "$path" || exists "$shared/$path" || set -- "$@" "$path"
  done
  [ $# != 0 ] || return 0
  (umask 0; cp "$@" "$shared/$folder" && cd "$shared" && touch -r "$run/stamp" "$@") || fail
}

# Makes room for a sent file. What an earlier attempt wrote there may be the model, and is kept.
set_aside() {
  if is_ours "$shared/$1" || cmp -s "$1" "$shared/$1" 2>/dev/null; then
    rm -f "$shared/$1" || fail
    return
  fi
  local aside=".gpujob-replaced/${1#./}.before-attempt-$GPUJOB_ATTEMPT"
  while exists "$shared/$aside"; do aside=$aside~; done
  mkdir -p "$shared/${aside%/*}" && mv "$shared/$1" "$shared/$aside" || fail
  echo "gpujob: ${1#./} starts as it was sent; what was written there is now $aside"
}

# `replace PATH COMMAND...` gives the command a new name to make, and renames that over the path.
replace() {
  local path="$shared/$1" new="$shared/${1%/*}/.gpujob-$pod"
  shift
  rm -f "$new" && mkdir -p "${new%/*}" && "$@" "$new" && mv -f "$new" "$path" && return
  rm -f "$new"
  return 1
}

relink() { replace "$1" ln -s "$own/${1#./}"; }

# Step: after the command. Copies to the claim what was written to the pod's own files.
keep() {
  cd "$own" && walk : keep_files . && rm -f "$running/$pod" || exit
  [ ! -d "$shared/$CHANGED" ] || moving publish_if_last
  [ "$GPUJOB_INDEX" = 0 ] || return 0
  # `mv` and `cp -r` take a link elsewhere in place of its file.
  # `find` may fail without harm, since other pods delete folders meanwhile.
  cd "$shared" && find . -type l -print0 2>/dev/null | xargs -0 -r sh "$script" keep_moved
}

publish_if_last() {
  set -- "$running"/*
  [ -e "$1" ] || publish 3>> "$running.published"
}

keep_files() {
  local path
  shift
  for path; do
    ! is_data_set "$path" || for_written "$path" sh "$script" keep_of_data_set || exit 1
    [ -f "$path" ] && [ ! -L "$path" ] || continue
    if [ ! "$path" -nt "$state/unchanged" ]; then
      # Where pods are plain processes, a link leads to one pod's file for all.
      [ "$shared/$path" -nt "$state/unchanged" ] && is_ours "$shared/$path" &&
        ! cmp -s "$path" "$shared/$path" && keep_changed "$path" "$shared/$path"
    elif [ -L "$shared/$path" ]; then keep_changed "$path" "$path"
    elif [ ! -e "$shared/$path" ] || [ "$path" -nt "$shared/$path" ]; then
      replace "$path" cp "$path" || fail
    fi
  done
  return 0
}

keep_of_data_set() { for path; do replace "$CHANGED/$path" cp "$path" || fail; done; }

# Of several pods' changes to one file, the first pod's count.
keep_changed() {
  [ "$GPUJOB_INDEX" != 0 ] && [ -e "$shared/$CHANGED/$1" ] || replace "$CHANGED/$1" cp "$2" || fail
}

# Moves the changed files over their links, and writes their paths to descriptor 3.
publish() {
  cd "$shared/$CHANGED" 2>/dev/null || return 0
  find . -type d -exec sh "$script" publish_data_sets {} + 2>/dev/null
  find . -type f -exec sh "$script" publish_files {} + 2>/dev/null
  cd "$shared" && find "$CHANGED" -depth -type d -exec rmdir {} + 2>/dev/null
  return 0
}

publish_data_sets() {
  for path; do
    is_ours "$shared/$path" && rm "$shared/$path" || continue
    mv "$path" "$shared/$path" && printf '%s\n' "$path" >&3
  done
}

publish_files() {
  for path; do
    if [ -L "$shared/$path" ] || [ "$path" -nt "$shared/$path" ]; then
      mv -f "$path" "$shared/$path" && printf '%s\n' "$path" >&3
    fi
  done
}

# Replaces each link that the command moved or copied by the file that it leads to.
keep_moved() {
  for path; do
    [ -f "$path" ] && ! exists "$own/$path" && is_ours "$path" || continue
    replace "$path" cp "$path" || fail
  done
}

"$@"
