"""The last two steps of starting a pod's command: hook and supervise. See `bootstrap.sh`.

A pod with nothing to unpack or set up begins here, and so needs no shell. Any Python can run this
file, so that one too old for the supervisor can say so, or run the command without it.
"""
# ruff: noqa: PTH100, PTH120, PTH123, UP031

import os
import signal
import sys

# Not os.environ, to which Python may have added a locale that the command must not inherit.
with open("/proc/self/environ", "rb") as source:
    env = dict(entry.partition(b"=")[::2] for entry in source.read().split(b"\0") if entry)
command = sys.argv[1:]

# The pod cannot declare this variable, since that would replace the image's.
if env.get(b"GPUJOB_LAUNCH_HOOK"):
    env[b"PYTHONPATH"] = b":".join(
        filter(None, [env[b"GPUJOB_LAUNCH_HOOK"], env.get(b"PYTHONPATH")])
    )

if env.get(b"GPUJOB_LAUNCH_IS_SUPERVISED"):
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

for name in env.pop(b"GPUJOB_LAUNCH", b"").split():
    env.pop(name, None)
for number in (
    signal.SIGPIPE,
    signal.SIGXFSZ,
):  # Python ignores them, which the command would inherit.
    signal.signal(number, signal.SIG_DFL)
try:
    os.execvpe(command[0], command, env)
except OSError as error:  # In a container runtime's words, and with its exit code.
    sys.stderr.write('exec: "%s": %s\n' % (command[0], error.strerror))
    sys.exit(128)
