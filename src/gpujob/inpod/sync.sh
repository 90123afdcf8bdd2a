# Merges the user's files into a dev box's working folder: `sh sync.sh STEP`.
#
# The folder `sent` has a copy of each file as it was last placed. A file that differs from its copy
# was changed here, and is neither overwritten nor deleted. That record is beside the working folder
# on the claim, so it outlasts the pod and the client.
#
# The bootstrap takes the steps `begin` and `end_turn`, and `sdk/remote/sync.py` the others. All
# paths begin with "./", and those that a step prints each end with a NUL.

work=$GPUJOB_LAUNCH_SYNCED
record=${GPUJOB_LAUNCH_OUTPUTS:-$GPUJOB_LAUNCH_SCRATCH}/.sync
sent=$record/sent turn=$record/turn-$GPUJOB_ATTEMPT pod=$GPUJOB_TASK-$GPUJOB_INDEX status=0

exists() { [ -e "$1" ] || [ -L "$1" ]; }
is_folder() { [ -d "$1" ] && [ ! -L "$1" ]; }
is_file() { [ -f "$1" ] && [ ! -L "$1" ]; }
is_same() {
  if [ -L "$1" ]; then [ -L "$2" ] && [ "$(readlink "$1")" = "$(readlink "$2")" ]
  else is_file "$1" && is_file "$2" && cmp -s "$1" "$2"; fi
}

# `is_direct ROOT PATH`: whether no link or file is in the place of one of the path's folders.
is_direct() {
  while set -- "$1" "${2%/*}"; [ "$2" != . ]; do
    is_folder "$1/$2" || ! exists "$1/$2" || return
  done
}

# Whether writing to the path would lose nothing.
is_free() { is_direct "$work" "$1" && { ! exists "$work/$1" || is_same "$work/$1" "$sent/$1"; }; }

# `for_entries ROOT FOLDER COMMAND` gives the command the path of each entry in ROOT/FOLDER.
for_entries() {
  local entry
  for entry in "$1/$2"/* "$1/$2"/.[!.]* "$1/$2"/..?*; do
    ! exists "$entry" || $3 "$2/${entry##*/}" || status=1
  done
}

not_written() { printf 'not-written %s\0' "$1"; }
not_deleted() { printf 'not-deleted %s\0' "$1"; }

# Deletes what was sent under this path. Whatever stays is the pod's own from then on.
remove() {
  local live="$work/$1"
  is_direct "$sent" "$1" && exists "$sent/$1" || return 0
  if is_folder "$sent/$1"; then
    for_entries "$sent" "$1" remove
    if is_direct "$work" "$1/."; then
      [ "$(ls -A "$live" 2>/dev/null)" != __pycache__ ] || rm -rf "$live/__pycache__"
      rmdir "$live" 2>/dev/null
    fi
    rmdir "$sent/$1"
  else
    if is_free "$1"; then rm -f "$live" || return; else not_deleted "$1"; fi
    rm -f "$sent/$1"
  fi
}

# Puts an entry of the folder `$new` in its place.
place() {
  if ! is_folder "$new/$1"; then
    ! is_folder "$sent/$1" || remove "$1" || return
    place_file "$1"
    return
  fi
  if ! is_folder "$sent/$1"; then
    remove "$1" && mkdir -p "$sent/$1" || return
    ! is_direct "$work" "$1/." || mkdir -p -m "$(stat -c %a "$new/$1")" "$work/$1" || return
  fi
  for_entries "$new" "$1" place
}

place_file() {
  local file="$new/$1" old="$sent/$1" live="$work/$1" near="$work/${1%/*}/.gpujob-${new##*/}" mode=
  if is_same "$file" "$old"; then
    # At most the mode is new. For a whole snapshot, a test that starts no program has to do.
    [ -L "$file" ] && return
    [ "$is_whole" ] && { [ -x "$file" -a -x "$old" ] || [ ! -x "$file" -a ! -x "$old" ]; } && return
  elif ! is_direct "$work" "$1"; then
    not_written "$1"
    return
  fi
  # A file keeps the mode that it has here, unless the user's has changed.
  if is_file "$file" && is_file "$live" && is_direct "$work" "$1"; then
    mode=$(stat -c %a "$file")
    ! is_file "$old" || [ "$mode" != "$(stat -c %a "$old")" ] || mode=$(stat -c %a "$live")
  fi
  if is_same "$file" "$old"; then
    [ -z "$mode" ] || chmod "$mode" "$live" || return
  else
    # The copy is made first, so that the look at the file and its replacement follow closely.
    mkdir -p "${live%/*}" && cp -pP "$file" "$near" && { [ -z "$mode" ] || chmod "$mode" "$near"; } ||
      { rm -f "$near"; return 1; }
    if is_free "$1"; then
      over_link "$live" && mv -f "$near" "$live" || { rm -f "$near"; return 1; }
    else
      rm -f "$near"
      is_same "$file" "$live" || { not_written "$1"; return; }
    fi
  fi
  over_link "$old" && mv -f "$file" "$old"
}

# `mv` would follow a link to a folder.
over_link() { [ ! -L "$1" ] || [ ! -d "$1" ] || rm "$1"; }

unpack() { (umask 0; tar -xzmpof - -C "$1"); }

# Unpacks standard input as the folder `$new`. Nothing is placed unless all of it has arrived.
receive() {
  new=$(mktemp -d "$record/new.XXXXXX") || exit
  trap 'rm -rf "$new"' EXIT
  unpack "$new" || exit
}

remove_if_gone() {
  if ! exists "$new/$1"; then remove "$1"
  elif is_folder "$sent/$1" && is_folder "$new/$1"; then for_entries "$sent" "$1" remove_if_gone; fi
}

snapshot() { cat "$GPUJOB_LAUNCH_CODE_PARTS"/*; }

# Step: before `setup`. Pods take turns, since they would all install into the one folder.
begin() {
  local merged= tool
  for tool in cmp find head mktemp readlink sha256sum stat; do
    command -v $tool >/dev/null || { echo "gpujob: a dev box needs $tool in its image"; exit 1; }
  done
  mkdir -p "$sent" || exit
  until ln -s "$pod" "$turn" 2>/dev/null || [ "$(readlink "$turn")" = "$pod" ]; do
    [ -L "$turn" ] || ln -s "$pod" "$turn" || [ -L "$turn" ] || exit
    sleep 0.2 2>/dev/null || sleep 1
  done
  rm -rf "$record"/new.*
  [ ! -f "$record/merged" ] || read -r merged < "$record/merged"
  [ "$merged" != "$GPUJOB_LAUNCH_SYNC_ID" ] || return 0
  if [ -e "$record/unpacking" ] || [ -z "$merged$(ls -A "$work")" ]; then
    touch "$record/unpacking" && snapshot | unpack "$work" && snapshot | unpack "$sent" &&
      rm "$record/unpacking" || exit
  else
    not_written() { :; }  # The client sends the file again, and says so then.
    not_deleted() { printf 'gpujob: %s was changed in the pod, and so is not deleted\n' "${1#./}"; }
    snapshot | { receive; is_whole=1; for_entries "$sent" . remove_if_gone; merge; exit $status; } ||
      exit
  fi
  echo "$GPUJOB_LAUNCH_SYNC_ID" > "$record/merged"
}

# Step: after `setup`.
end_turn() { rm -f "$turn"; }

merge() { for_entries "$new" . place; }

# Step: the mode and path of all that was sent, and after a NUL the files' hashes.
list() {
  cd "$sent" && find . ! -name . -exec stat -c '//%f %n' {} + && printf '\0' &&
    find . -type f -exec sha256sum {} +
}

# Step: place the files of the archive on standard input.
write() { receive; merge; }

# Step: delete these paths.
delete() { for path; do remove "$path" || status=1; done; }

# Step: which of these paths could be written now.
free() { for path; do ! is_free "$path" || printf '%s\0' "$path"; done; }

"$@" && exit $status
