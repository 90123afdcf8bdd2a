# Keeps track of when the container was last used, and tells the controller when it asks.
#
# It goes on in the background. The question, `ID TIMEOUT`, is a file, and the answer is a line in
# the log: see `api/facts/idleness.py`. It is a shell script, for images that have no Python.
#
# Times are in hundredths of a second, which is also how the kernel counts a process's CPU time.

PAUSE_SECONDS=5
BUSY_PERCENT=5 BUSY_BYTES=50000  # Of one core, and written in a second. A waiting server uses less.
mark=$GPUJOB_LAUNCH_STATE/used  # `gpujob exec` leaves it, since a short command is over by our look.
trap '' HUP TSTP  # A terminal's signals are for the command.

# A pod that is a plain process sees all of the machine's, and knows its own by a variable.
list_processes() {
  if [ "$GPUJOB_CONTAINER_PID" ]; then
    grep -lzxF "GPUJOB_CONTAINER_PID=$GPUJOB_CONTAINER_PID" /proc/[0-9]*/environ | cut -d/ -f3
  else
    cd /proc && echo [0-9]*
  fi
}

# Sums up what the processes have computed and written, and notes whether a session is open.
# The first process of a session has its parent outside the container, as the command does.
look_at_processes() {
  pids=" $(echo $(list_processes)) " ticks=0 bytes=0 has_session= file_folders=
  for pid in $pids; do
    read -r line < "/proc/$pid/stat" || continue
    set -- ${line##*) }
    [ $pid != $self ] && [ $2 != $self ] || continue
    case $pids in
      *" $2 "*) ;;
      *) [ $pid = 1 ] || [ $2 = "$GPUJOB_CONTAINER_PID" ] || has_session=1 ;;
    esac
    ticks=$((ticks + ${12} + ${13} + ${14} + ${15})) file_folders="$file_folders /proc/$pid/fd"
    { read -r _ && read -r _ written; } < "/proc/$pid/io" && bytes=$((bytes + written))
  done
}

# `outpaces NOW BEFORE RATE`: whether a sum has moved by more than RATE in each second. It falls
# when a process ends that no other here has waited for, which may have worked until then.
outpaces() {
  change=$(($1 - $2))
  [ $((${change#-} * 100)) -gt $(($3 * (now - looked))) ]
}

# `sockets STATE` prints the local port, the remote port and the inode of each such TCP socket.
sockets() {
  cat /proc/net/tcp /proc/net/tcp6 | while read -r _ here there state _ _ _ _ _ inode _; do
    [ "$state" != $1 ] || echo "${here#*:} ${there#*:} $inode"
  done
}
is_ours() { case $files in *"socket:[$1]"*) ;; *) false ;; esac }

# A forwarded connection reaches one of our servers from a socket that none of our processes holds.
# The controller has such a one to a supervisor, which is no use of the pod.
is_forwarding() {
  ports=$(sockets 0A | while read -r port _ inode; do
    case $((0x$port)) in "$GPUJOB_LAUNCH_HUB_PORT" | "$GPUJOB_LAUNCH_MEMBER_PORT") continue ;; esac
    ! is_ours $inode || echo $port
  done)
  [ "$ports" ] && [ "$(sockets 01 | while read -r _ port inode; do
    case $ports in *$port*) is_ours $inode || echo $port ;; esac
  done)" ]
}

# An accelerator that a process has open is at work, unless nvidia-smi says that all are at rest.
uses_gpu() {
  case $files in
    *" /dev/kfd"* | *" /dev/dri/"* | *" /dev/accel"* | *" /dev/neuron"* | *" /dev/vfio/"*) return ;;
    *" /dev/nvidia"* | *" /dev/dxg"*) ;;
    *) return 1 ;;
  esac
  loads=$(nvidia-smi --query-gpu=utilization.gpu --format=csv,noheader,nounits) || return 0
  case $loads in "" | *[!0[:space:]]*) ;; *) false ;; esac
}

is_in_use() {
  ticks_before=$ticks bytes_before=$bytes
  look_at_processes
  [ -e "$mark" ] && rm "$mark" && return
  [ "$has_session" ] && return
  outpaces $ticks $ticks_before $BUSY_PERCENT || outpaces $bytes $bytes_before $BUSY_BYTES && return
  files=$(ls -l $file_folders)
  is_forwarding || uses_gpu
}

read_clock() { read -r now _ < /proc/uptime; now=${now%.*}${now#*.}; }

answer() {
  read -r id timeout < "$GPUJOB_LAUNCH_IDLE_REQUEST"
  # It answers again if its verdict changes, since the controller may still wait for other pods.
  [ "$id" ] && verdict=$id:$((unused >= timeout)) && [ "$verdict" != "$answered" ] || return
  # No answer counts as use too, and a line would spoil the screen of someone who works here.
  [ -t 1 ] && [ $unused = 0 ] && [ "$answered" != "$id:1" ] && return
  answered=$verdict
  echo "[gpujob] {\"idleCheck\":$id,\"unusedSeconds\":$unused}"
}

keep_watch() {
  read -r self _ < /proc/self/stat
  read_clock
  used=$now ticks=0 bytes=0 answered=
  while sleep $PAUSE_SECONDS || [ $? -gt 128 ]; do
    looked=$now
    read_clock
    ! is_in_use || used=$((now + PAUSE_SECONDS * 100))  # The use may go on until the next look.
    unused=$((now > used ? (now - used) / 100 : 0))
    answer
  done
}

cd /
keep_watch 2>/dev/null &
