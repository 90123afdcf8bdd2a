# Starts a pod's command, "$@": unpack, set up, hook, supervise. launch.py describes the variables.
#
# The first two steps are here alone, since `setup` is shell text whose exports the command
# inherits, and may be what installs Python. bootstrap.py takes over if a supervisor is wanted.
# There is no init container, which would cost seconds and lose what `setup` installs.

# `gpujob exec` runs its command with the variables that the ranks have, in their folder. Unsetting
# a word of some value by mistake does no harm, since the file has every variable.
if [ "$1" = --as-rank ]; then
  shift
  [ -z "$GPUJOB_LAUNCH_IDLE_REQUEST" ] || true > "$GPUJOB_LAUNCH_STATE/used"  # For idle.sh.
  if [ -r "$GPUJOB_LAUNCH_STATE/environment.sh" ]; then
    set -f -- "$GPUJOB_LAUNCH_STATE/environment.sh" "$@"
    cd "${GPUJOB_LAUNCH_START_IN:-.}"
    for gpujob_word in $(export -p); do
      case $gpujob_word in TERM=*) ;; *=*) command unset "${gpujob_word%%=*}" ;; esac
    done 2>/dev/null
    . "$1"
    shift
  fi
  unset $GPUJOB_LAUNCH GPUJOB_LAUNCH
  exec "$@"
fi

# Names the step that failed, for the controller. Steps and this line write to one stream, or the
# container runtime could put the line before their last ones.
gpujob_failed() {
  gpujob_status=$?
  set +eux
  if [ $gpujob_status = 0 ]; then echo "gpujob: setup called exit"; gpujob_status=1; fi
  echo "gpujob: failed_step=$gpujob_step"
  [ -z "$GPUJOB_LAUNCH_IS_LOG_PRIVATE" ] ||
    echo "gpujob: failed_step=$gpujob_step" > "$GPUJOB_LAUNCH_TERMINATION_LOG"
  if [ "$GPUJOB_LAUNCH_OUTLIVES_SETUP" ] && [ $gpujob_step = setup ]; then
    cd "${gpujob_start:-/}" && command -v python3 >/dev/null && gpujob_watch_idleness &&
      exec python3 -E -s -S "$gpujob_folder/bootstrap.py" --failed-setup $gpujob_status
  fi
  exit $gpujob_status
}
# Without the pod's UID among its variables, no supervisor takes it for what `setup` left.
gpujob_watch_idleness() {
  [ -z "$GPUJOB_LAUNCH_IDLE_REQUEST" ] || (unset GPUJOB_POD_UID; exec sh "$gpujob_folder/idle.sh")
}
# Pods that share the folder also have the same $$, so the file may come and go at any moment.
gpujob_can_write() {
  [ -n "$1" ] && true >> "$1/.gpujob-$$" || return
  rm -f "$1/.gpujob-$$" || true
} 2>/dev/null
gpujob_folder=${0%/*}
trap gpujob_failed EXIT
trap 'trap - EXIT; exit 143' TERM

# Whoever attaches gives the terminal its size. If nobody has within 15 s, the job runs without.
if [ "$GPUJOB_LAUNCH_AWAITS_TERMINAL" ] && [ ! "$GPUJOB_LAUNCH_REPORT" ]; then
  gpujob_tries=150
  while [ $((gpujob_tries -= 1)) -gt 0 ]; do
    case $(stty size) in [1-9]*) gpujob_tries=0 ;; esac
    sleep 0.1
  done 2>/dev/null
fi

# This script starts again, as the child of a program that copies its output. A terminal stays one.
if [ "$GPUJOB_LAUNCH_LOGS" ] && [ ! -t 1 ]; then
  echo "[gpujob] The whole of this log is kept beside the job's outputs."
  set -- "$GPUJOB_LAUNCH_LOGS" sh "$0" "$@"
  GPUJOB_LAUNCH_LOGS=
  python3 -E -s -S "$gpujob_folder/log_copy.py" 2>/dev/null &&
    exec python3 -E -s -S "$gpujob_folder/log_copy.py" "$@"
  exec sh "$gpujob_folder/log_copy.sh" "$@"
fi

# A supervisor that is told to run `setup` again starts this script with the same words and variables.
if [ "$GPUJOB_LAUNCH_ORDER_FILE" ] && [ "$GPUJOB_LAUNCH_SCRATCH" ] && [ ! "$GPUJOB_LAUNCH_REPORT" ]; then
  (umask 77; cd "$GPUJOB_LAUNCH_STATE" && cat /proc/$$/environ > first-environment &&
    printf '%s\0' "$@" > first-command) 2>/dev/null
fi

if [ "$GPUJOB_LAUNCH_SCRATCH" ]; then
  gpujob_can_write "${TMPDIR:-/tmp}" || export TMPDIR="$GPUJOB_LAUNCH_SCRATCH"
  gpujob_can_write "$HOME" ||
    export HOME="$GPUJOB_LAUNCH_SCRATCH" PATH="$GPUJOB_LAUNCH_SCRATCH/.local/bin:$PATH"
fi

gpujob_outputs() { gpujob_step=outputs; sh "$gpujob_folder/outputs.sh" "$1" 2>&1 || exit; }
[ -z "$GPUJOB_LAUNCH_OWN_CODE" ] || cd /  # The next step makes the working folder anew.
[ -z "$GPUJOB_LAUNCH_OUTPUTS" ] || gpujob_outputs prepare

# Each job of a sweep that this one follows gets a link to the files of its latest run.
for gpujob_sweep in $GPUJOB_LAUNCH_SWEEPS; do
  gpujob_left=${gpujob_sweep#*:} gpujob_sweep=${gpujob_sweep%:*}
  while [ $((gpujob_left -= 1)) -ge 0 ]; do
    gpujob_job=$gpujob_sweep-$gpujob_left gpujob_latest=
    for gpujob_run in "$GPUJOB_LAUNCH_SWEEPS_FOLDER/$gpujob_sweep/$gpujob_job"/*; do
      [ "$gpujob_latest" ] && ! [ "$gpujob_run/started" -nt "$gpujob_latest/started" ] ||
        gpujob_latest=$gpujob_run
    done
    [ ! -d "$gpujob_latest" ] || [ -e "$GPUJOB_INPUTS/$gpujob_job" ] ||
      ln -s "$gpujob_latest/files" "$GPUJOB_INPUTS/$gpujob_job"
  done
done

# Nothing is deleted first, since a claim may be mounted inside the folder. BusyBox ignores -p.
if [ "$GPUJOB_LAUNCH_CODE" ]; then
  gpujob_step=unpack
  (umask 0; cat "$GPUJOB_LAUNCH_CODE_PARTS"/* | tar -xzmpof - -C "$GPUJOB_LAUNCH_CODE") 2>&1 || exit
  [ -z "$GPUJOB_LAUNCH_OWN_CODE" ] || gpujob_outputs unpacked
  gpujob_step=unpack
  cd "$GPUJOB_LAUNCH_START_IN" 2>&1 || exit
elif [ "$GPUJOB_LAUNCH_SYNCED" ]; then
  gpujob_step=unpack
  sh "$GPUJOB_LAUNCH_SYNC_SCRIPT" begin 2>&1 && cd "$GPUJOB_LAUNCH_START_IN" 2>&1 || exit
fi

# It runs in a function, so that it cannot change the command's words. dash lacks `source`, and
# BusyBox refuses even to parse a function of that name.
if [ "$GPUJOB_LAUNCH_SETUP" ]; then
  gpujob_step=setup gpujob_start=$PWD
  command -v source >/dev/null || eval 'source() { . "$@"; }'
  gpujob_setup() { eval "$GPUJOB_LAUNCH_SETUP"; }
  set -e
  gpujob_setup 2>&1
  set +aeux
  unset IFS
  cd "$gpujob_start"
fi
[ -z "$GPUJOB_LAUNCH_SYNCED" ] || sh "$GPUJOB_LAUNCH_SYNC_SCRIPT" end_turn

if [ "$GPUJOB_LAUNCH_IS_UV_RUN" ]; then
  gpujob_step=setup
  . "$gpujob_folder/uv.sh"
fi

# In a pod that restarts in place, the supervisor takes the step `start` before each attempt.
if [ "$GPUJOB_LAUNCH_OWN_CODE" ]; then
  gpujob_outputs share
  [ "$GPUJOB_LAUNCH_ORDER_FILE" ] || gpujob_outputs start
  cd "$PWD" 2>&1 || exit  # The same path now leads to the shared folder.
fi

if [ "$GPUJOB_LAUNCH_STATE" ]; then
  (umask 77; export -p > "$GPUJOB_LAUNCH_STATE/environment.sh") 2>/dev/null
fi

[ "$GPUJOB_LAUNCH_REPORT" ] || gpujob_watch_idleness

# The supervisor runs on the command's own Python, if the command names one.
if [ "$GPUJOB_LAUNCH_IS_SUPERVISED" ]; then
  case ${1##*/} in python | python[0-9] | python[0-9].*[0-9]) gpujob_own=$1 ;; esac
  for gpujob_python in "${gpujob_own:-python3}" python3 python; do
    if command -v "$gpujob_python" >/dev/null; then
      trap - EXIT TERM
      exec "$gpujob_python" -E -s -S "$gpujob_folder/bootstrap.py" "$@"
    fi
  done
  gpujob_step=python
  [ -z "$GPUJOB_LAUNCH_ORDER_FILE" ] || exit 1
  [ -z "$GPUJOB_LAUNCH_STOP_SIGNAL" ] ||
    echo "gpujob: spec.stop needs Python 3.9 or later, so only the command will get SIGTERM" >&2
fi

trap - EXIT TERM
[ -z "$GPUJOB_LAUNCH_HOOK" ] || export PYTHONPATH="$GPUJOB_LAUNCH_HOOK${PYTHONPATH:+:$PYTHONPATH}"
[ -z "$GPUJOB_LAUNCH_OWN_CODE" ] || exec sh "$gpujob_folder/outputs.sh" run "$@"
unset $GPUJOB_LAUNCH GPUJOB_LAUNCH
exec "$@"
