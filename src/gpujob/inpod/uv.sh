# Builds the environment of `uv run FLAGS COMMAND`, enters it, and leaves COMMAND in "$@".
#
# bootstrap.sh sources this after `setup`. So the environment is built once for each pod, the
# supervisor runs on the project's Python, and a warm standby can stand in for the command.

gpujob_uv=$GPUJOB_LAUNCH_SCRATCH/uv
mkdir -p "$gpujob_uv" || exit

gpujob_get_uv() {
  echo "gpujob: the image has no uv, so it is installed now"
  gpujob_version=$(cat uv.toml pyproject.toml 2>/dev/null | tr -d " \r\"'" |
    sed -n 's/^required-version=\([<>=~!0-9][^#]*\).*/\1/p' | sed -n '1{s/^[0-9]/==&/;p;}')
  for gpujob_python in python3 python; do
    if "$gpujob_python" -m pip --version >/dev/null 2>&1; then
      PIP_USER=0 PIP_ROOT_USER_ACTION=ignore PIP_DISABLE_PIP_VERSION_CHECK=1 \
        "$gpujob_python" -m pip install --quiet --target "$gpujob_uv" "uv$gpujob_version"
      return
    fi
  done
  if command -v curl >/dev/null; then set -- curl -fsSL; else set -- wget -qO-; fi
  "$@" https://astral.sh/uv/install.sh > "$gpujob_uv/install.sh" &&
    UV_UNMANAGED_INSTALL=$gpujob_uv/bin sh "$gpujob_uv/install.sh"
}

# Counts the words before COMMAND. Only uv knows which of its flags take a value: without one,
# such a flag makes it refuse `--help`.
gpujob_count_uv_words() {
  gpujob_count=2 gpujob_is_module= gpujob_is_script=
  shift 2
  while [ $# != 0 ]; do
    gpujob_width=1
    case $1 in
      --) gpujob_count=$((gpujob_count + 1)); return ;;
      -m | --module) gpujob_is_module=1 ;;
      -s | --script | --gui-script) gpujob_is_script=1 ;;
      -?*) uv run "$1" --help >/dev/null 2>&1 || gpujob_width=2 ;;
      *) return ;;
    esac
    [ $# -ge $gpujob_width ] || return
    gpujob_count=$((gpujob_count + gpujob_width))
    shift $gpujob_width
  done
}

# Runs a shell in place of COMMAND, which writes down the variables and folder that uv gave it.
# It then kills uv, which on a normal exit would delete the environment of `--with`.
gpujob_record_environment() {
  gpujob_position=0
  for gpujob_word do
    shift
    gpujob_position=$((gpujob_position + 1))
    case $gpujob_word in -m | --module | --) continue ;; esac
    [ $gpujob_position -gt $gpujob_count ] || set -- "$@" "$gpujob_word"
  done
  "$@" sh -c 'umask 77; export -p > "$0"; kill -KILL $PPID' "$gpujob_uv/entered" 2>&1 | cat
} 2>/dev/null

gpujob_enter_environment() { . "$gpujob_uv/entered" && cd "$PWD"; }

# Prints the words that uv would put before COMMAND. It fails for what only uv can run, such as a
# folder, a URL or a script that lists its own dependencies.
gpujob_interpreter() {
  shift $gpujob_count
  case $gpujob_is_module:$1 in
    1:?*) echo python -m ;;
    :*.py) [ -f "$1" ] && ! grep -q '^# /// script' "$1" && echo python ;;
    *) [ -n "$1" ] && command -v "$1" >/dev/null && { [ "${1#*/}" = "$1" ] || [ -f "$1" ]; } ;;
  esac
}

if ! command -v uv >/dev/null; then
  gpujob_get_uv 2>&1 || {
    echo "gpujob: cannot get uv: set PIP_INDEX_URL, install it in setup, or use an image that has it"
    exit 1
  }
  export PATH="$gpujob_uv/bin:$PATH"
fi

# The environment is the pod's own, unless the image or `setup` has made one. The cache is on
# another mount, so links to it would fail, with a warning.
[ -d .venv ] || export UV_PROJECT_ENVIRONMENT="${UV_PROJECT_ENVIRONMENT:-$gpujob_uv/venv}"
export UV_LINK_MODE="${UV_LINK_MODE:-copy}"

# A plugin may have put its own words first, and then uv runs as it was written.
[ "$1 $2" = "uv run" ] || return 0

gpujob_count_uv_words "$@"
if [ -z "$gpujob_is_script" ]; then  # A script has an environment of its own.
  rm -f "$gpujob_uv/entered"
  gpujob_record_environment "$@"
  [ -f "$gpujob_uv/entered" ] || exit 1
  if gpujob_words=$(gpujob_enter_environment && gpujob_interpreter "$@"); then
    gpujob_enter_environment
    shift $gpujob_count
    set -- $gpujob_words "$@"
  fi
  rm "$gpujob_uv/entered"
fi
