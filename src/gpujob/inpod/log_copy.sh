# Runs a command, and keeps a copy of its output in a folder: `log_copy.sh FOLDER COMMAND...`.
#
# This does the work of log_copy.py in an image that has no Python. `tee` writes to a spool in the
# pod, and a loop moves that to the folder, so a slow or full volume makes nothing wait. Lines get
# the time of their batch, and the two streams become one.

spool=$GPUJOB_LAUNCH_STATE/log MOST_BYTES=4000000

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
  file=$2 tee=$3 moved=0
  umask 002
  until [ -e "$spool/ended" ]; do
    append "$spool/new"
    # It empties a large spool. `tee` is paused, so that no write falls between copy and truncation.
    if [ "$size" -gt $MOST_BYTES ] && kill -s STOP $tee; then
      cp "$spool/new" "$spool/old" && : > "$spool/new"
      kill -s CONT $tee
      append "$spool/old"
      rm "$spool/old"
      moved=0
    fi
    sleep 0.1 || sleep 1
  done
  append "$spool/new"
  exit
fi

case $RANK in *[!0-9]*) rank= ;; *) rank=$RANK ;; esac
file=$1/$GPUJOB_TASK.$GPUJOB_INDEX.$rank.$GPUJOB_ATTEMPT.$(date +%s)000.log
shift
{
  [ "$GPUJOB_LAUNCH_STATE" ] && command -v tee &&
    rm -rf "$spool" && mkdir "$spool" && mkfifo "$spool/pipe" && touch "$spool/new"
} >/dev/null 2>&1 || exec "$@"

# Without the pod's UID among their variables, no supervisor takes these two for what `setup` left.
(unset GPUJOB_POD_UID; exec tee -a "$spool/new" < "$spool/pipe") &
tee=$!
(unset GPUJOB_POD_UID; exec sh "$0" --append "$file" $tee >/dev/null 2>&1) &
appender=$!

# Signals are caught before the command starts, and one that comes that early is passed on then.
gpujob_pid= gpujob_early=
for gpujob_signal in HUP INT QUIT TERM USR1 USR2; do
  trap "kill -s $gpujob_signal \$gpujob_pid 2>/dev/null || gpujob_early=$gpujob_signal
    was_interrupted=1" $gpujob_signal
done
# A command in the background would get no input, and in some shells would ignore INT and QUIT.
{ (trap - INT QUIT; exec "$@" <&3 3<&- > "$spool/pipe" 2>&1) & } 3<&0
gpujob_pid=$! status=
[ -z "$gpujob_early" ] || kill -s $gpujob_early $gpujob_pid 2>/dev/null
# A signal ends `wait` early. If the command had ended too, the next one knows no such child.
while was_interrupted=; wait $gpujob_pid; result=$?; [ $result = 127 ] && [ "$status" ] || status=$result
  [ "$was_interrupted" ]; do :; done 2>/dev/null

# `await PID SECONDS` waits for a child to end, but no longer. A daemon may hold the pipe open.
await() {
  (sleep $2; kill -s KILL $1) &
  wait $1
  kill -s KILL $!
} >/dev/null 2>&1
await $tee 2
touch "$spool/ended"
await $appender 5
exit $status
