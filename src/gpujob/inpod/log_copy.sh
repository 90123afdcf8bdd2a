# Runs a command, and keeps a copy of its output in a folder: `log_copy.sh FOLDER COMMAND...`.
#
# This does the work of log_copy.py in an image that has no Python. `tee` writes to a spool in the
# pod, and a loop moves that to the folder, so a slow or full volume makes nothing wait. Lines get
# the time of their batch, and the two streams become one.

gpujob_spool=$GPUJOB_LAUNCH_STATE/log

# `append PART` adds what the file lacks of a part. A batch that begins a line gets a time.
append() {
  size=$(wc -c < "$1") && [ "$size" -gt $moved ] && mkdir -p "${file%/*}" || return
  {
    [ "$(tail -c 1 "$file")" ] || printf '%s ' "$(date -u +%Y-%m-%dT%H:%M:%SZ)"
    tail -c +$((moved + 1)) "$1" | head -c $((size - moved))
  } >> "$file"
  moved=$size
}

if [ "$1" = --append ]; then
  file=$2 tee=$3 moved=0 MOST_BYTES=4000000
  umask 002
  until [ -e "$gpujob_spool/ended" ]; do
    append "$gpujob_spool/new"
    # It empties a large spool. `tee` is paused, so that no write falls between copy and truncation.
    if [ "$size" -gt $MOST_BYTES ] && kill -s STOP $tee; then
      cp "$gpujob_spool/new" "$gpujob_spool/old" && : > "$gpujob_spool/new"
      kill -s CONT $tee
      append "$gpujob_spool/old"
      rm "$gpujob_spool/old"
      moved=0
    fi
    sleep 0.1 || sleep 1
  done
  append "$gpujob_spool/new"
  exit
fi

case $RANK in *[!0-9]*) gpujob_rank= ;; *) gpujob_rank=$RANK ;; esac
gpujob_file=$1/$GPUJOB_TASK.$GPUJOB_INDEX.$gpujob_rank.$GPUJOB_ATTEMPT.$(date +%s)000.log
shift
{
  [ "$GPUJOB_LAUNCH_STATE" ] && command -v tee &&
    rm -rf "$gpujob_spool" && mkdir "$gpujob_spool" &&
    mkfifo "$gpujob_spool/pipe" && touch "$gpujob_spool/new"
} >/dev/null 2>&1 || exec "$@"

# Without the pod's UID among their variables, no supervisor takes these two for what `setup` left.
(unset GPUJOB_POD_UID; exec tee -a "$gpujob_spool/new" < "$gpujob_spool/pipe") &
gpujob_tee=$!
(unset GPUJOB_POD_UID; exec sh "$0" --append "$gpujob_file" $gpujob_tee >/dev/null 2>&1) &
gpujob_appender=$!

. "${0%/*}/child.sh"
start() { exec "$@" > "$gpujob_spool/pipe" 2>&1; }
gpujob_run_child start "$@"
status=$?

# `await PID SECONDS` waits for a child to end, but no longer. A daemon may hold the pipe open.
await() {
  (sleep $2; kill -s KILL $1) &
  wait $1
  kill -s KILL $!
} >/dev/null 2>&1
await $gpujob_tee 2
touch "$gpujob_spool/ended"
await $gpujob_appender 5
exit $status
