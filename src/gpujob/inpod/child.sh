# Defines `gpujob_run_child START ARGUMENT...`, for a script that has work left after the command.
#
# START is a function that ends in `exec`. It runs in a child, which gets this shell's input and
# signals. Its exit code is returned. Every variable set before the child starts has our prefix,
# since one that the user had exported would reach the command with our value.

gpujob_run_child() {
  # Signals are caught before the command starts, and one that comes that early is passed on then.
  gpujob_pid= gpujob_early=
  for gpujob_signal in HUP INT QUIT TERM USR1 USR2; do
    trap "kill -s $gpujob_signal \$gpujob_pid 2>/dev/null || gpujob_early=$gpujob_signal
      was_interrupted=1" $gpujob_signal
  done
  # A command in the background would get no input, and would ignore INT and QUIT. In bash `trap`
  # undoes the latter, and in dash only GNU's `env` can. With BusyBox alone, they stay ignored.
  gpujob_child=$1 gpujob_env='env --default-signal=INT,QUIT'
  shift
  ! $gpujob_env sh -c : 2>/dev/null || set -- $gpujob_env sh -c 'exec "$@"' sh "$@"
  { (trap - INT QUIT; exec <&3 3<&-; $gpujob_child "$@") & } 3<&0
  gpujob_pid=$! status=
  [ -z "$gpujob_early" ] || kill -s $gpujob_early $gpujob_pid 2>/dev/null
  # A signal ends `wait` early. If the command had ended too, the next one knows no such child.
  was_interrupted=1
  while [ "$was_interrupted" ]; do
    was_interrupted=
    wait $gpujob_pid 2>/dev/null
    result=$?
    [ $result = 127 ] && [ "$status" ] || status=$result
  done
  return $status
}
