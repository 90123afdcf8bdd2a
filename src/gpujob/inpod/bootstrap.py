"""The last two steps of starting a pod's command: hook and supervise. See `bootstrap.sh`.

A pod with nothing to unpack or set up begins here, and so needs no shell. Any Python can run this
file, so that one too old for the supervisor can say so, or run the command without it.
"""
# ruff: noqa: PTH100, PTH110, PTH120, PTH123, UP031

import os
import signal
import sys

command, path = sys.argv[1:], "/proc/self/environ"  # Python may have added a locale to os.environ.
is_exec = command[0] == "--as-rank"  # For `gpujob exec`, which gets the variables of the ranks.
if is_exec:
    del command[0]
    shared = os.environ["GPUJOB_LAUNCH_STATE"] + "/environment"
    path = shared if os.path.exists(shared) else path
with open(path, "rb") as source:
    env = dict(entry.partition(b"=")[::2] for entry in source.read().split(b"\0") if entry)
if command[0] == "--failed-setup":  # The supervisor reports that, and waits for new code.
    env[b"GPUJOB_LAUNCH"] += b" GPUJOB_LAUNCH_FAILED_SETUP"
    env[b"GPUJOB_LAUNCH_FAILED_SETUP"] = command[1].encode()
if is_exec and "TERM" in os.environ:
    env.setdefault(b"TERM", os.environ["TERM"].encode())

# The pod cannot declare this variable, since that would replace the image's.
if env.get(b"GPUJOB_LAUNCH_HOOK") and not is_exec:
    env[b"PYTHONPATH"] = b":".join(
        filter(None, [env[b"GPUJOB_LAUNCH_HOOK"], env.get(b"PYTHONPATH")])
    )

if env.get(b"GPUJOB_LAUNCH_IS_SUPERVISED") and not is_exec:
    folder, package = os.path.split(os.path.dirname(os.path.abspath(__file__)))
    sys.path.append(folder)
    try:
        assert sys.version_info >= (3, 9)
        __import__(package + ".supervisor.start")
    except (AssertionError, ImportError):  # An image may also lack parts of the standard library.
        pass
    else:
        sys.modules[package + ".supervisor.start"].start(command, env)

    if env.get(b"GPUJOB_LAUNCH_ORDER_FILE"):  # The controller makes a pod with no supervisor.
        with open(env[b"GPUJOB_LAUNCH_TERMINATION_LOG"], "w") as termination_log:
            termination_log.write("gpujob: failed_step=python\n")
        sys.exit(1)
    if env.get(b"GPUJOB_LAUNCH_STOP_SIGNAL"):
        sys.stderr.write(
            "gpujob: spec.stop needs Python 3.9 or later, so only the command will get SIGTERM\n"
        )
        sys.stderr.flush()

if env.get(b"GPUJOB_LAUNCH_OWN_CODE") and not is_exec:  # A shell stands in for the supervisor.
    command[:0] = "sh", os.path.dirname(os.path.abspath(__file__)) + "/outputs.sh", "run"
else:
    for name in env.pop(b"GPUJOB_LAUNCH", b"").split():
        env.pop(name, None)
# Python ignores these two, and the command would inherit that.
for number in signal.SIGPIPE, signal.SIGXFSZ:
    signal.signal(number, signal.SIG_DFL)
try:
    os.execvpe(command[0], command, env)
except OSError as error:  # In a container runtime's words, and with its exit code.
    sys.stderr.write('exec: "%s": %s\n' % (command[0], error.strerror))
    sys.exit(128)
