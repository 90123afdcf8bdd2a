"""Run the demo on a terminal, and draw what it prints as docs/demo.svg, the README's picture."""

import errno
import io
import os
import pty
import re
import subprocess
import sys
from pathlib import Path

from rich.console import Console
from rich.text import Text

ROOT = Path(__file__).parents[1]
TARGET = ROOT / "docs" / "demo.svg"
TITLE = "A fault and its recovery, with lines left out"
# The other lines, which are the other ranks' losses and the tracebacks, are left out.
SHOWN = re.compile(
    r"train is (?!Pending)|First cause|.*simulated fault at step \d|.*resumed|.*training again"
    r"|\[worker-0\] step +(50|100|150|200)|Where its GPU time|[░█▒✗·]+( +\d+%|$)"
)


def demo_output():
    reader, terminal = pty.openpty()
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    env = os.environ | {"PATH": path, "TERM": "xterm", "NO_COLOR": ""}
    command = ["sh", ROOT / "examples" / "pytorch" / "demo.sh"]
    output = b""
    with subprocess.Popen(command, env=env, stdout=terminal, stderr=terminal) as demo:
        os.close(terminal)
        try:
            while chunk := os.read(reader, 65536):
                output += chunk
        except OSError as error:
            if error.errno != errno.EIO:  # How a terminal says that its last writer has gone.
                raise
    if demo.returncode:
        sys.exit(output.decode())
    return output.decode()


def picture(output):
    console = Console(record=True, width=94, file=io.StringIO())
    console.print("$ make demo", style="bold")
    for line in map(Text.from_ansi, output.splitlines()):
        if SHOWN.match(line.plain):
            console.print(line)
    svg = console.export_svg(title=TITLE, unique_id="demo")
    return re.sub(r"\s*@font-face \{.*?\}", "", svg, flags=re.DOTALL)  # They would be downloaded.


if __name__ == "__main__":
    TARGET.write_text(picture(demo_output()), encoding="utf-8")
