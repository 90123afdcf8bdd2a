"""Every screen in Chromium, on the local cluster. All tests look at one set of real jobs."""

import csv
import random
import re
import shutil
import socket
from contextlib import suppress

import pytest

import gpujob
from tests.support.commands import PATIENCE, User, eventually
from tests.support.proxy import Proxy

pytestmark = pytest.mark.slow
playwright = pytest.importorskip("playwright.sync_api", reason="only `make test` installs it")
expect = playwright.expect
expect.set_options(timeout=PATIENCE * 1000)

MARKUP = "<img src=x onerror=alert(1)>"
SECRET = "hunter2-hunter2"
# Rank 1 fails once rank 0 has made 8 steps. The next attempt goes on from step 5, and then ticks.
TRAIN = f"""
import itertools, os, time
rank, attempt = int(os.environ["GPUJOB_INDEX"]), int(os.environ["GPUJOB_ATTEMPT"])
if rank == 0:
    for step in range(5, 21) if attempt else range(1, 9):
        time.sleep(0.1)
        print(f"step {{step}}/40 loss={{9 / step:.3f}} accuracy={{step / 40}}", flush=True)
if (rank, attempt) == (0, 0):
    os.mkdir("model")
    open("model/last", "w").close()
    open("model/-{MARKUP}.html", "w").write("<script>alert(1)</script>")
    os.symlink("/etc/passwd", "leak")
    os.symlink("/etc", "way-out")
    os.symlink("../started", "beside")
while (rank, attempt) == (1, 0):
    if os.path.lexists("beside"):
        raise ValueError("{MARKUP}")
    time.sleep(0.1)
for tick in itertools.count():
    print(f"tick-{{tick}} of rank {{rank}}", flush=True)
    time.sleep(1)
"""
# More panels than a browser has connections to one host, each on a socket of its own as in a tab.
OPEN_PANELS = """urls => Promise.all(urls.map((url) => new Promise((resolve, reject) => {
  const socket = new WebSocket(`ws://${location.host}/api/live`, ["gpujob", localStorage.token]);
  socket.onclose = reject;
  setTimeout(reject, 120_000);
  socket.onopen = () => socket.send(JSON.stringify([url]));
  socket.onmessage = ({ data }) => data.includes("tick-") && resolve();
})))"""
TRIAL = "for n in 1 2 3 4 5 6; do echo step $n/6 loss={lr}$((9 - n)); done"


@pytest.fixture(scope="module")
def user(local_cluster, tmp_path_factory):
    with User(local_cluster, tmp_path_factory.mktemp("user")) as user:
        yield user


@pytest.fixture(scope="module")
def client(user):
    with gpujob.Client(kubeconfig=user.kubeconfig) as client:
        yield client


@pytest.fixture(scope="module")
def url(user):
    with user.start("ui", "--no-browser") as server:
        yield server.expect("http://127.0.0.1:")


@pytest.fixture(scope="module")
def jobs(client, tmp_path_factory):
    (code := tmp_path_factory.mktemp("code")).joinpath("train.py").write_text(TRAIN)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GPUJOB_USER", "=1+1")
        train = gpujob.job(
            ["python", "train.py"],
            name="train",
            code=code,
            replicas=2,
            gpus=1,
            max_retry=1,
            peer_timeout="10m",  # It restarts in place, and a busy machine loses it no pod.
            secret_env={"TOKEN": SECRET},
            labels={"team": "vision"},
        )
        client.submit(train)
    trial = gpujob.job(["sh", "-c", TRIAL], name="lr")
    trials = client.submit_all(gpujob.sweep(trial, {"lr": ["0.3", "0.1", "0.2"]}))
    client.submit(gpujob.job(["true"], name="huge", gpus=64))
    client.submit(gpujob.job(["python", "-c", f"raise KeyError('{MARKUP}')"], name="broken"))
    client.wait(trials)
    client.wait("broken", until="Failed")
    eventually(lambda: client.progress("train", tail=200)[0].step == 20)


@pytest.fixture(scope="module")
def tab(url):
    """One for all tests, since a new one costs seconds."""
    if not (chromium := shutil.which("chromium")):
        pytest.skip("there is no chromium on the PATH")
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=chromium, args=["--disable-gpu"])
        context = browser.new_context(base_url=url.partition("/#")[0])
        context.set_default_timeout(PATIENCE * 1000)
        (tab := context.new_page()).goto(url)
        tab.complaints = []
        tab.on("pageerror", lambda error: tab.complaints.append(error))
        tab.on("console", lambda m: "Security Policy" in m.text and tab.complaints.append(m.text))
        yield tab
        browser.close()


@pytest.fixture
def page(tab, jobs):
    """Any error in a script, and any breach of the page's policy, fails the test."""
    tab.complaints.clear()
    yield tab
    assert not tab.complaints


def quiet_port():
    """A free port below those that the kernel hands out, so that it stays free."""
    for port in random.sample(range(12000, 19000), 50):
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return port
    raise AssertionError("no port is free")


def open_job(page, user, name):
    page.goto(f"/jobs/{user.namespace}/{name}")


def downloaded(page, button):
    with page.expect_download() as waiting:
        button.click()
    return waiting.value


def test_jobs_are_searched_filtered_sorted_and_folded(page):
    page.goto("/")
    names = page.locator("[data-row]")
    expect(names).to_have_count(4)
    expect(page.locator("tr", has_text="train")).to_contain_text("step 20/40")
    expect(page.locator("tr", has_text="train").locator("polyline")).to_have_count(1)
    expect(page.locator("tr", has_text="huge")).to_contain_text("Too large")
    expect(page.locator("tr", has_text="broken")).to_contain_text(MARKUP)
    page.get_by_role("link", name="Name").click()
    expect(names).to_have_text(["broken", "huge", "lr", "train"])
    page.get_by_role("link", name="Succeeded 3").click()
    expect(names).to_have_text(["lr"])
    names.click()
    expect(names).to_have_text(["lr-0", "lr-1", "lr-2"])
    page.keyboard.press("/")
    page.keyboard.type("lr=0.2")
    expect(names).to_have_text(["lr-2"])
    page.reload()
    expect(names).to_have_text(["lr-2"])
    page.keyboard.press("j")
    page.keyboard.press("Enter")
    expect(page.locator("h1")).to_have_text("lr-2")


def test_a_job_shows_its_first_cause_attempts_ranks_and_curves(page, user):
    open_job(page, user, "train")
    expect(page.locator(".why")).to_contain_text("train-worker-1 failed first")
    expect(page.locator(".traceback")).to_contain_text(f"ValueError: {MARKUP}")
    expect(page.locator(".attempts .ending")).to_have_text(["ValueError", ""])
    expect(page.locator("#columns .legend:not(.states)")).to_contain_text("%")
    expect(page.locator("a.rank")).to_have_text([re.compile(r"Rank \d\s+local-\d")] * 2)
    expect(page.locator("curve-chart").first).to_contain_text("attempt 1")
    expect(page.locator("#curves")).to_contain_text("Attempt 1 repeated step 5 to step 8.")
    assert page.locator("main img").count() == 0
    page.set_viewport_size({"width": 380, "height": 720})
    eventually(lambda: page.evaluate("document.documentElement.scrollWidth <= innerWidth"))
    page.set_viewport_size({"width": 1280, "height": 720})
    page.get_by_role("link", name="Manifest").click()
    expect(page.locator("#manifest")).to_contain_text("secretKeyRef")
    assert SECRET not in page.content()
    open_job(page, user, "broken")
    expect(page.locator(".states")).to_contain_text("first cause: rank 0 on local-")


def test_logs_follow_and_are_filtered_by_rank_attempt_and_text(page, user):
    open_job(page, user, "train")
    page.locator("a.rank").last.click()
    lines = page.locator("#log-frame .log span")
    expect(lines.last).to_contain_text("of rank 1")
    expect(lines.last).not_to_have_text(lines.last.inner_text())
    assert lines.filter(has_text="rank 0").count() == 0
    page.get_by_label("Ranks").fill("0")
    expect(lines.last).to_contain_text("of rank 0")
    log, go_on = page.get_by_label("The log", exact=True), page.get_by_text("Paused while you read")
    eventually(lambda: log.evaluate("log => log.scrollTop > 50"))
    log.evaluate("log => log.scrollTo(0, 0)")
    go_on.click()
    expect(go_on).to_be_hidden()
    page.get_by_label("Attempt").select_option("0")
    page.get_by_label("Search the log").fill("STEP 7/")
    expect(lines).to_have_text(["step 7/40 loss=1.286 accuracy=0.175"])
    expect(page.get_by_text("Read at")).to_be_visible()
    file = downloaded(page, page.get_by_role("button", name="Download")).path()
    assert file.read_text() == "[worker-0] step 7/40 loss=1.286 accuracy=0.175\n"


def test_stacks_and_a_profile_are_taken_on_demand(page, user):
    open_job(page, user, "train/stacks")
    expect(page.locator("main pre").first).to_contain_text("train.py:")
    expect(page.locator("main")).to_contain_text("On local-")
    page.get_by_role("link", name="Profile").click()
    page.get_by_role("button", name="Sample for 2 s").click()
    expect(page.locator(".busy").first).to_contain_text("time.sleep(1)")
    open_job(page, user, "broken/stacks")
    expect(page.locator("main")).to_contain_text("broken cannot show stacks")


def test_an_output_is_a_download_and_no_path_or_link_leaves_the_folder(page, user, client):
    open_job(page, user, "train/outputs")
    page.get_by_role("link", name="model/").click()
    download = downloaded(page, page.get_by_role("button", name=f"Download -{MARKUP}.html"))
    assert download.path().read_text() == "<script>alert(1)</script>"
    for path in "../started", "/etc/passwd", "model/../../started":
        with pytest.raises(gpujob.JobError, match="not a path inside"):
            next(client.read_output("train", path))
    for path in "leak", "way-out/passwd":
        with pytest.raises(gpujob.JobError, match="not a plain file"):
            next(client.read_output("train", path))
    with pytest.warns(UserWarning, match="more than 1 files"):
        assert len(client.outputs("train", limit=1)) <= 1
    page.locator("[data-download]").first.evaluate(
        "button => { button.dataset.download += '&path=beside'; button.click() }"
    )
    expect(page.locator("#toast")).to_contain_text("not a plain file")


def test_a_sweep_is_compared_with_hover_zoom_scale_smoothing_and_sorting(page):
    page.goto("/compare")
    page.get_by_role("link", name="lr", exact=True).click()
    chart, names = page.locator("curve-chart"), page.locator("[data-row]")
    expect(chart.locator(".name")).to_have_text(["lr-1", "lr-2", "lr-0"])
    page.get_by_role("link", name="min loss").click()
    expect(names).to_have_text(["lr-1", "lr-2", "lr-0"])
    chart.hover(position={"x": 56, "y": 20})
    expect(chart.locator(".tip")).to_have_text("lr-0 loss 0.38 step 1")
    page.mouse.down()
    chart.hover(position={"x": 600, "y": 100})
    page.mouse.up()
    curve = chart.locator(".dash-0")
    straight = curve.get_attribute("d")
    page.get_by_label("Log scale").check()
    expect(curve).not_to_have_attribute("d", straight)
    page.get_by_label("Smoothing").fill("0.5")
    expect(chart.locator(".raw")).to_have_count(3)
    page.reload()
    expect(chart.locator(".raw")).to_have_count(3)
    expect(page.get_by_label("Log scale")).to_be_checked()
    expect(chart.get_by_text("6", exact=True)).to_have_count(0)
    page.get_by_role("link", name="Reset zoom").click()
    expect(chart.get_by_text("6", exact=True)).to_have_count(1)
    chart.press("+")
    expect(chart.get_by_text("1", exact=True)).to_have_count(0)
    page.goto("/")
    page.get_by_label("Compare train").check()
    page.get_by_label("Compare lr").check()
    page.get_by_role("link", name="Compare 2 chosen").click()
    expect(chart.locator(".name")).to_have_count(4)


def test_gpus_show_holders_and_waiters_and_usage_has_an_inert_csv(page):
    page.goto("/gpus")
    expect(page.locator(".node li", has_text="train").first).to_be_visible()
    expect(page.locator("#waiting")).to_contain_text(re.compile("huge.*Too large"))
    page.get_by_role("link", name="Usage").click()
    expect(page.locator(".usage td").first).to_have_text("=1+1")
    file = downloaded(page, page.get_by_role("button", name="Download CSV")).path()
    assert next(csv.DictReader(file.read_text().splitlines()))["user"] == "'=1+1"
    page.get_by_label("By").select_option("label:team")
    expect(page.locator(".usage td").first).to_have_text("vision")
    page.get_by_label("By").select_option("day")
    expect(page.locator(".usage td").first).to_have_text(re.compile(r"\d{4}-\d\d-\d\d"))


def test_actions_ask_first_and_a_deleted_job_says_so(page, user, client):
    client.submit(gpujob.job(["sh", "-c", "trap exit TERM; sleep 900 & wait"], name="nap"))
    open_job(page, user, "nap")
    phase, dialog = page.locator(".heading .phase"), page.get_by_role("dialog")

    def confirm(action):
        page.locator(".heading").get_by_role("button", name=action).click()
        dialog.get_by_role("button", name=action).click()

    expect(phase).to_have_text("Running")
    page.get_by_role("button", name="Delete").click()
    expect(dialog).to_contain_text("Delete nap?")
    page.keyboard.press("Enter")  # It is Cancel that has the focus.
    confirm("Suspend")
    expect(phase).to_have_text("Suspended")
    page.get_by_role("button", name="Resume").click()
    expect(phase).to_have_text("Running")
    confirm("Restart")
    expect(page.locator(".attempts tbody tr")).to_have_count(3)
    confirm("Terminate")
    expect(phase).to_have_text("Terminated")
    confirm("Delete")
    expect(page.get_by_text("This is what the history keeps")).to_be_visible()
    page.goto("/?q=nap")
    expect(page.get_by_text("No job matches")).to_be_visible()
    page.get_by_label("History").check()
    expect(page.locator("tr", has_text="nap")).to_contain_text("deleted")
    client.submit(gpujob.job(["true"], name="nap", suspend=True))
    page.locator("tr", has_text="deleted").locator("[data-row]").click()
    expect(phase).to_have_text("Terminated")
    client.delete("nap")


def test_a_held_job_shows_its_time_left_its_command_and_what_it_costs(page, client):
    crash = ["python", "-c", "raise KeyError('typo')"]
    client.submit(gpujob.job(crash, name="held", gpus=1, hold_on_failure="9h"))
    page.goto("/?show=held")
    expect(page.locator(".jobs tbody")).to_contain_text(
        re.compile(r"8h\d+m left for: gpujob restart")
    )
    page.locator("[data-row]").click()
    expect(page.locator(".why")).to_contain_text("KeyError: 'typo'")
    expect(page.locator(".why .command", has_text="restart held")).to_be_visible()
    expect(page.locator("#columns")).to_contain_text("held for new code")
    expect(page.locator(".heading button")).to_have_text(
        ["Suspend", "Restart", "Terminate", "Delete"]
    )
    client.delete("held")


def test_with_no_jobs_it_shows_a_command_and_without_the_token_nothing(
    page, local_cluster, tmp_path
):
    with (
        gpujob.Client(kubeconfig=User(local_cluster, tmp_path).kubeconfig) as client,
        client.ui(no_browser=True) as url,
    ):
        page.goto(url.partition("#")[0])
        expect(page.get_by_text("This page lacks the token")).to_be_visible()
        page.goto(url)
        expect(page.locator(".command")).to_contain_text("run --code .")
        assert "token" not in page.url
        assert not page.context.cookies()


def test_a_missing_permission_is_said_in_words_until_it_is_granted(page, user, monkeypatch):
    monkeypatch.setattr("gpujob.sdk.insight.view._REFUSAL_SECONDS", 3)
    user.kubectl("create", "role", "look", "--verb=get,list,watch", "--resource=gpujobs")
    user.kubectl("create", "rolebinding", "look", "--role=look", "--user=guest")
    may_watch = ("auth", "can-i", "watch", "gpujobs", "--as=guest")
    eventually(lambda: user.kubectl(*may_watch, check=False).returncode == 0)
    with (
        gpujob.Client(kubeconfig=user.through(user.cluster.kubeconfig, user="guest")) as guest,
        guest.ui(no_browser=True) as url,
    ):
        page.goto(url.replace("/#", "/gpus#"))
        expect(page.locator("main")).to_contain_text("You may not list nodes")
        page.get_by_role("link", name="Usage").click()
        expect(page.locator("main")).to_contain_text("deleted jobs are not counted")
        page.goto(url.replace("/#", f"/jobs/{user.namespace}/train/logs#"))
        expect(page.locator(".log")).to_contain_text("You lack a permission")
        page.get_by_role("button", name="Terminate").click()
        page.get_by_role("dialog").get_by_role("button", name="Terminate").click()
        expect(page.locator("#toast")).to_contain_text("forbidden")
        user.kubectl("create", "role", "logs", "--verb=get,list,watch", "--resource=pods,pods/log")
        user.kubectl("create", "rolebinding", "logs", "--role=logs", "--user=guest")
        expect(page.locator(".log")).to_contain_text("tick-")


def test_tabs_share_watches_and_outlast_a_lost_cluster_and_server(page, user, tmp_path):
    with (
        Proxy(user.cluster.kubeconfig, tmp_path) as proxy,
        gpujob.Client(kubeconfig=proxy.kubeconfig, namespace=user.namespace) as client,
    ):
        with client.ui(no_browser=True, port=(port := quiet_port())) as url:
            with proxy.fail(resource="pods/log", status=503, times=float("inf")):
                page.goto(url.replace("/#", f"/jobs/{user.namespace}/lr-0#"))
                expect(page.locator("#curves")).to_contain_text("Cannot read the log")
            expect(page.locator("curve-chart .dash-0")).to_have_count(1)
            page.get_by_role("link", name="Jobs", exact=True).click()
            lines = f"/parts/{user.namespace}/train/lines?attempt=live"
            page.evaluate(OPEN_PANELS, [f"{lines}&rank=0-{last}" for last in range(10)])
            assert not [watch for watch in proxy.requests("watch") if "train" in str(watch.query)]
            lists = proxy.requests("list", "gpujobs")
            assert sum(each.query.get("limit") != "1" for each in lists) == 1
            with proxy.fail(status=503, times=float("inf")):
                proxy.cut()
                expect(page.locator("#status")).to_contain_text("What you see is out of date.")
            expect(page.locator(".outage:visible")).to_have_count(0)
        expect(page.locator("#lost")).to_be_visible()
        with client.ui(no_browser=True, port=port) as url:
            expect(page.locator("#refused")).to_be_visible()
            with page.context.new_page() as second:
                second.goto(url)
                expect(second.locator("[data-row]", has_text="train")).to_be_visible()
            expect(page.locator(".outage:visible")).to_have_count(0)
