"""The dashboard in Chromium on a full cluster: 10,000 jobs, 1,024 ranks, a 1 GB log, a long curve.

`python -m benchmarks.dashboard` runs the real `gpujob ui` against a real API server. As in
`commands`, `crowd` stores the jobs and pods, and the stand-in in `kubelet` serves their logs.
A screen's time runs from asking for its URL, as a reload would, until the browser has drawn it.
"""

import argparse
import asyncio
import re
import shutil
import subprocess
import sys
import time
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path
from statistics import median

from playwright.async_api import async_playwright

from benchmarks import kubelet
from benchmarks.arena import fresh_arena
from benchmarks.crowd import FAILED, RUNNING, WAITING, Crowd
from gpujob.kube import PODS
from gpujob.local.pki import server_context
from gpujob.sdk import GPUJOBS
from tests.support.stage import container_status

TABS = 10
WIDE, LOUD, LONG = "wide", "train-00300", "train-00200"  # With the ranks, the log and the curve.
PATIENCE_MS = 900_000
_WATCHES = re.compile(r'^apiserver_longrunning_requests\{.*verb="WATCH".*\} (\d+)$', re.MULTILINE)
# Playwright's own waits look only every half second or so.
_DRAWN = """([selector, text, patience]) => new Promise((resolve, reject) => {
  setTimeout(() => reject(new Error(`no ${selector} with ${text}`)), patience);
  const look = () => {
    const found = [...document.querySelectorAll(selector)].some(e => e.textContent.includes(text));
    if (found) requestAnimationFrame(() => resolve()); else setTimeout(look, 15);
  };
  look();
})"""


def screens(namespace):
    """Each one's path, and an element and a text that show its data."""
    jobs = f"/jobs/{namespace}"
    chosen = "&".join(f"job={namespace}/train-{n:03}01" for n in range(5))
    return {
        "Jobs": ("/", ".jobs td", RUNNING),
        "Jobs, searched and sorted": ("/?q=runtimeerror&sort=name", ".jobs td", FAILED),
        "A failed job": (f"{jobs}/{FAILED}", ".traceback", "RuntimeError"),
        "A waiting job": (f"{jobs}/{WAITING}", ".why", "Held by"),
        "The wide job": (f"{jobs}/{WIDE}", ".states", "running"),
        "Compare": (f"/compare?{chosen}", "curve-chart .series", ""),
        "GPUs": ("/gpus", ".node", "node-0"),
        "Usage by label": ("/usage?by=label:team", ".usage td", "team-6"),
        "Usage by day": ("/usage?by=day", ".usage td", "-"),
    }


class Visit:
    """A browser on a running dashboard."""

    def __init__(self, context, url, server, runs):
        self.context, self.server, self.runs = context, server, runs
        self.origin, self.token = url.split("/#")

    async def open(self, page, path, selector, text):
        """The seconds until the page shows the text."""
        await page.goto("about:blank")
        start = time.perf_counter()
        await page.goto(f"{self.origin}{path}#{self.token}", wait_until="domcontentloaded")
        await page.evaluate(_DRAWN, [selector, text, PATIENCE_MS])
        return time.perf_counter() - start

    def peak_megabytes(self):
        status = Path(f"/proc/{self.server.pid}/status").read_text()
        return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) * 1024 / 1e6


@contextmanager
def dashboard(kubeconfig, namespace):
    command = [sys.executable, "-m", "gpujob", "ui", "--no-browser", "-n", namespace]
    command += ["--kubeconfig", kubeconfig]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.stdout.readline().strip(), server
        finally:
            server.terminate()


@asynccontextmanager
async def visiting(kubeconfig, namespace, runs):
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--disable-gpu"]
        )
        context = await browser.new_context(viewport={"width": 1280, "height": 900})
        with dashboard(kubeconfig, namespace) as (url, server):
            yield Visit(context, url, server, runs)


def report(title, figure):
    print(f"| {title} | {figure} |", flush=True)


def report_seconds(title, seconds):
    report(title, f"{median(seconds):.2f} s, at worst {max(seconds):.2f} s")


def open_watches(arena):
    return sum(map(int, _WATCHES.findall(arena.cluster.kubectl("get", "--raw=/metrics").stdout)))


async def time_screens(visit, page, namespace, pictures):
    for title, screen in screens(namespace).items():
        report_seconds(title, [await visit.open(page, *screen) for _ in range(visit.runs)])
        await take_pictures(page, pictures, title)


async def take_pictures(page, folder, title):
    looks = {"narrow": (400, "dark"), "dark": (1280, "dark"), "light": (1280, "light")}
    for name, (width, theme) in looks.items() if folder else ():
        await page.set_viewport_size({"width": width, "height": 900})
        await page.emulate_media(color_scheme=theme)
        await asyncio.sleep(0.7)  # For the parts that come after the first.
        file = folder / f"{re.sub(r'[^A-Za-z0-9]+', '-', title)}-{name}.png"
        await page.screenshot(path=file, full_page=True)


async def time_changes(visit, page, arena, namespace):
    """From writing a job's status until its row shows that."""
    await visit.open(page, *screens(namespace)["Jobs"])
    seconds = []
    for _ in range(2 * visit.runs):
        start = time.perf_counter()
        change = {"status": {"message": f"changed at {start}"}}
        await arena.client.patch(
            GPUJOBS, RUNNING, change, namespace=namespace, subresource="status"
        )
        await page.evaluate(_DRAWN, [".reason", str(start), PATIENCE_MS])
        seconds.append(time.perf_counter() - start)
    return seconds


async def measure_tabs(visit, page, arena, namespace, watches_before):
    report_seconds("A change", await time_changes(visit, page, arena, namespace))
    report("Watches of one tab", open_watches(arena) - watches_before)
    logs = [(f"/jobs/{namespace}/train-{n:05}/logs", ".log span", "loss=") for n in (0, 1, 100)]
    tabs = []
    for screen in [*logs, *screens(namespace).values()][: TABS - 1]:
        tabs.append(await visit.context.new_page())
        await visit.open(tabs[-1], *screen)
    report(f"Watches of {TABS} different tabs", open_watches(arena) - watches_before)
    report_seconds(f"A change, with {TABS} tabs", await time_changes(visit, page, arena, namespace))
    for tab in tabs:
        await tab.close()


async def time_beside(visit, namespace, work):
    """How long `work` takes, and how long the list of jobs takes in another tab meanwhile."""
    working, other, seconds = asyncio.create_task(work), await visit.context.new_page(), []
    while not (working.done() and seconds):
        seconds.append(await visit.open(other, *screens(namespace)["Jobs"]))
        await asyncio.wait([working], timeout=5)
    await other.close()
    return working.result(), seconds


async def measure_log(visit, page, namespace, lines):
    path, last = f"/jobs/{namespace}/{LOUD}/logs", f"{lines - 1:010}/"
    size = f"{lines * kubelet.LINE_BYTES / 1e9:.2g} GB"
    ends = [await visit.open(page, path, ".log span", last) for _ in range(visit.runs)]
    report_seconds(f"The end of a log of {size}", ends)
    search = visit.open(page, f"{path}?q={last}", ".log span", last)
    seconds, beside = await time_beside(visit, namespace, search)
    report("A search through all of it", f"{seconds:.1f} s")
    report_seconds("Jobs, in another tab meanwhile", beside)


async def measure_curve(visit, page, namespace, points, pictures):
    path = f"/jobs/{namespace}/{LONG}"
    seconds = await visit.open(page, path, "curve-chart .series", "")
    report(f"The end of a curve of {points:,} points", f"{seconds:.2f} s")
    whole = visit.open(page, path, "#curves:has([data-curves*='9.9999'])", "")
    seconds, beside = await time_beside(visit, namespace, whole)
    report("All of it, with its one spike", f"{seconds:.1f} s")
    report_seconds("Jobs, in another tab meanwhile", beside)
    await take_pictures(page, pictures, "A long curve")


async def make_ranks_odd(arena, namespace, ranks):
    """So that the grid has something to show."""
    stuck = {"waiting": {"reason": "ImagePullBackOff", "message": "Back-off pulling the image"}}
    status = {"phase": "Pending", "containerStatuses": [container_status("job", stuck)]}
    for rank in range(ranks * 5 // 8, ranks * 5 // 8 + 4):
        pod, where = f"{WIDE}-worker-{rank}", {"namespace": namespace, "subresource": "status"}
        await arena.client.patch(PODS, pod, {"status": status}, **where)


async def measure(options):
    async with fresh_arena() as arena:
        tls = server_context(arena.cluster.kubeconfig.parent / "pki")
        async with kubelet.serving(tls) as node:
            lines = int(options.log_bytes) // kubelet.LINE_BYTES
            node.longer = {f"{LOUD}-worker-0": lines, f"{LONG}-worker-0": options.points}
            node.spikes = {f"{LONG}-worker-0": options.points // 3 + 1}
            namespace = await arena.new_namespace()
            await Crowd(arena, namespace, node.port).grow(options.jobs, WIDE, options.ranks)
            await make_ranks_odd(arena, namespace, options.ranks)
            watches = open_watches(arena)
            async with visiting(arena.cluster.kubeconfig, namespace, options.runs) as visit:
                page, pictures = await visit.context.new_page(), options.pictures
                print(f"| With {options.jobs:,} jobs | Measured |\n|---|---|")
                seconds = await visit.open(page, *screens(namespace)["Usage by day"])
                report("From the start until all is read", f"{seconds:.1f} s")
                await time_screens(visit, page, namespace, pictures)
                await measure_tabs(visit, page, arena, namespace, watches)
                report("The server's peak memory so far", f"{visit.peak_megabytes():.0f} MB")
                await measure_log(visit, page, namespace, lines)
                await measure_curve(visit, page, namespace, options.points, pictures)
                report("The server's peak memory", f"{visit.peak_megabytes():.0f} MB")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=10_000, help="at least 500")
    parser.add_argument("--ranks", type=int, default=1024)
    parser.add_argument("--log-bytes", type=float, default=1e9)
    parser.add_argument("--points", type=int, default=1_000_000)
    parser.add_argument("--runs", type=int, default=5, help="of each screen")
    parser.add_argument("--pictures", type=Path, metavar="FOLDER", help="save each screen there")
    asyncio.run(measure(parser.parse_args()))


if __name__ == "__main__":
    main()
