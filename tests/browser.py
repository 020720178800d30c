"""Opens the report and the dashboard of real studies in headless Chromium, and fails on any console error.

Usage: browser.py TENFOLD [FOLDER FOR SCREENSHOTS]
"""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

SAMPLE = Path(__file__).parents[1] / "examples" / "sample.csv"
START = """
cv.folds = 4
datasets.first.path = "data.csv"
defaults = { embedding = 16, hidden = 16, attention_size = 8, epochs = 6, learning_rate = 0.02 }
"""
STUDIES = {
    "two": """
        datasets.second.path = "less.csv"
        models.plain.kind = "gru"
        models."<script>alert(1)</script>" = { kind = "gru", pooling = "self-attention" }
    """,
    "many": """
        search = { method = "random", trials = 200 }
        models.plain.kind = "gru"
        models.swept = { kind = "nbsvm", sweep.c = { min = 0.01, max = 100, log = true }, sweep.beta = [0, 0.5, 1] }
        models.broken = { kind = "cnn", learning_rate = 1e30 }
    """,
}
QUIET = "--disable-background-networking --disable-component-update --disable-sync --disable-quic --no-first-run"


A4_PRINTED_WIDTH = 700
# Counts the changes to the live part.
WATCH = """() => {
    window.updates = 0;
    new MutationObserver(() => window.updates++).observe(live, { subtree: true, childList: true, characterData: true });
}"""
# Whether each table can be read whole, without scrolling.
TABLES_FIT = """() => [...document.querySelectorAll("table")].every(
    (table) => table.getBoundingClientRect().right <= document.documentElement.clientWidth + 1)"""


class Lab:
    """A folder with data, the processes that run in it, and a page."""

    def __init__(self, stack):
        self.stack, self.tenfold = stack, os.path.abspath(sys.argv[1])
        self.shots = Path(sys.argv[2]).resolve() if len(sys.argv) > 2 else None
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        lines = SAMPLE.read_text().splitlines(keepends=True)
        self.write("data.csv", "".join(lines[:601]).replace("plot", "<img src=x onerror=alert(2)>"))
        self.write("less.csv", "".join(lines[:301]))

        chromium = stack.enter_context(sync_playwright()).chromium
        self.page = page = chromium.launch(executable_path=shutil.which("chromium"), args=QUIET.split()).new_page()
        self.problems, self.fetched = problems, fetched = [], []
        page.on("console", lambda message: message.type in ("error", "warning") and problems.append(message.text))
        page.on("pageerror", lambda error: problems.append(str(error)))
        page.on("dialog", lambda dialog: problems.append(f"a script ran: {dialog.message}"))
        page.on("request", lambda request: fetched.append(request.url))

    def write(self, name, content):
        (self.folder / name).write_text(content)

    def run(self, arguments):
        command = [self.tenfold, *arguments.split()]
        return subprocess.run(command, cwd=self.folder, capture_output=True, text=True).stdout

    def serve(self, arguments, errors=subprocess.DEVNULL):
        command = [self.tenfold, *arguments.split()]
        process = subprocess.Popen(command, cwd=self.folder, stdout=subprocess.DEVNULL, stderr=errors, text=True)
        self.stack.callback(process.wait)
        self.stack.callback(process.terminate)
        self.stack.callback(process.send_signal, signal.SIGCONT)
        return process

    def coordinator(self):
        """Returns it and its dashboard's link."""
        process = self.serve("coordinator --state hub --listen 127.0.0.1:0")
        for _ in range(300):
            if (self.folder / "hub/local.access").exists():
                return process, json.loads(self.run("status --state hub --json"))["dashboard"]
            time.sleep(0.1)
        raise TimeoutError("the coordinator did not start")

    def submit(self, name, study):
        self.write(f"{name}.toml", study)
        assert "submitted" in self.run(f"submit {name}.toml --access hub/user.access")

    def open_long_list(self, studies):
        """Shows so many waiting studies on a small screen, and returns their coordinator."""
        coordinator, link = self.coordinator()
        for number in range(studies):
            self.submit(f"early{number}", f"seed = {number}\n{START}models.m.kind = 'nbsvm'")
        self.page.set_viewport_size({"width": 380, "height": 500})
        self.page.goto(link)
        return coordinator

    def look(self, name):
        for scheme, width in [("dark", 380), ("light", 1200)]:
            self.page.emulate_media(color_scheme=scheme)
            self.page.set_viewport_size({"width": width, "height": 900})
            assert self.page.evaluate("document.documentElement.scrollWidth") <= width, f"{name} overflows at {width}"
            if self.shots:
                self.page.screenshot(path=self.shots / f"{name}-{scheme}.png", full_page=True)

    def ignore_lost_connections(self):
        self.problems[:] = [problem for problem in self.problems if "net::ERR_" not in problem]


def studies_are_followed_live_and_their_reports_fetch_nothing(lab):
    page, (_, link) = lab.page, lab.coordinator()
    for name, models in STUDIES.items():
        lab.submit(name, START + models)
    page.goto(link)
    assert "token" not in page.url
    page.get_by_role("link", name="two").click()
    expect(page.locator("#live")).to_contain_text("none is connected")
    lab.serve("worker --access hub/worker.access --state cache")
    # Nothing reloads the page from here on.
    expect(page.locator("#live td i.done")).to_have_count(16)
    expect(page.locator("#report")).to_contain_text("Critical differences")
    lab.look("study")
    page.get_by_role("link", name="All studies").click()
    expect(page.locator("#live .incomplete")).to_have_count(1)
    expect(page.locator("#live")).to_contain_text("diverged")
    lab.look("overview")
    page.get_by_role("link", name="many").first.click()
    expect(page.locator("#live tbody tr").first).to_contain_text("leader")
    lab.look("grid")

    for name, heading in [("two", "Attention"), ("many", "The sweep of swept")]:
        lab.run(f"report {name} --state hub --out {name}")
        lab.fetched.clear()
        page.goto((lab.folder / name / "report.html").as_uri())
        expect(page.get_by_role("heading", name=heading, exact=True).first).to_be_visible()
        assert [url for url in lab.fetched if not url.startswith(link.split("/?")[0])] == [page.url], lab.fetched
        lab.look(name)


def a_selection_the_focus_and_a_scroll_last_through_ten_updates(lab):
    page = lab.page
    lab.open_long_list(12)
    chosen = page.get_by_role("link", name="early5")
    chosen.focus()
    chosen.evaluate("(link) => { getSelection().selectAllChildren(link); link.scrollIntoView({ block: 'center' }) }")
    place = chosen.bounding_box()["y"]
    assert page.evaluate("scrollY") > 0
    page.evaluate(WATCH)
    for number in range(10):
        seen = page.evaluate("updates")
        # Rows come and go on both sides of the chosen one.
        if number % 2:
            lab.run(f"cancel early{number + 2 * (number == 5)} --access hub/user.access")
        lab.submit(f"late{number}", f"seed = {number + 20}\n{START}models.m.kind = 'nbsvm'")
        page.wait_for_function(f"() => updates > {seen} && live.textContent.includes('late{number}')")
    assert page.evaluate("getSelection().toString()") == "#6 early5"
    expect(chosen).to_be_focused(timeout=1)
    assert abs(chosen.bounding_box()["y"] - place) < 3, (chosen.bounding_box(), place)
    page.get_by_label("Filter").fill("late3")
    expect(page.locator("#studies a")).to_have_count(1)


def a_freeze_is_noticed_and_a_restart_is_outlived(lab):
    page, coordinator = lab.page, lab.open_long_list(8)
    page.evaluate("scrollTo(0, 10000)")
    notice = page.locator("#notice")
    coordinator.send_signal(signal.SIGSTOP)
    expect(notice).to_contain_text("not answering", timeout=5000)
    expect(notice).to_be_in_viewport()
    coordinator.send_signal(signal.SIGCONT)
    expect(notice).to_be_hidden()

    coordinator.terminate()
    coordinator.wait()
    expect(notice).to_contain_text("not answering")
    lab.coordinator()
    lab.submit("afterwards", f"{START}models.m.kind = 'linear'")
    expect(page.locator("#live")).to_contain_text("afterwards")
    expect(notice).to_be_hidden()
    lab.ignore_lost_connections()


def a_run_leaves_its_final_report_on_the_page(lab):
    lab.write(
        "wait.sh", f"until [ -e {lab.folder}/go ]; do sleep 0.1; done; sed 's/.*/0.5,0.5/' test.jsonl >predictions.csv"
    )
    held = "models.held = { kind = 'command', command = ['sh', 'wait.sh'], files = ['wait.sh'] }"
    lab.write("held.toml", f"{START}models.m.kind = 'nbsvm'\n{held}")
    run = lab.serve("run held.toml --web", subprocess.PIPE)
    lab.page.goto(next(word for line in run.stderr for word in line.split() if "token=" in word))
    expect(lab.page.locator("#studies .running").first).to_be_visible()
    lab.write("go", "")
    expect(lab.page.locator("#notice")).to_contain_text("The run has ended")
    expect(lab.page.locator("#report")).to_contain_text("held")
    expect(lab.page.locator("#report .conclusion").first).to_contain_text("m leads")
    expect(lab.page.locator("#studies")).to_contain_text("done")
    assert run.wait() == 0


def reports_fit_a_desktop_a_phone_and_paper_with_any_number_of_classes(lab):
    for classes in (2, 6, 77):
        rows = (
            f"word{row % classes if row % 7 else 1} other{row},a_class_with_quite_a_long_name_{row % classes}\n"
            for row in range(1540)
        )
        lab.write("classes.csv", "text,label\n" + "".join(rows))
        lab.run("run classes.csv --models linear,nbsvm --folds 3 --out out")
        lab.page.goto((lab.folder / "out/report.html").as_uri())
        lab.look(f"classes-{classes}")
        assert lab.page.evaluate(TABLES_FIT), classes
        lab.page.set_viewport_size({"width": 380, "height": 700})
        expect(lab.page.locator(".conclusion").first).to_be_in_viewport(timeout=1000)

        lab.page.emulate_media(media="print")
        lab.page.set_viewport_size({"width": A4_PRINTED_WIDTH, "height": 1000})
        assert lab.page.evaluate(TABLES_FIT), classes
        assert lab.page.evaluate("[...document.querySelectorAll('td')].every((cell) => cell.checkVisibility())")
        assert lab.page.evaluate("getComputedStyle(document.querySelector('td')).printColorAdjust") == "exact"
        lab.page.emulate_media(media="screen")


def main():
    expect.set_options(timeout=240_000)
    tests = [
        studies_are_followed_live_and_their_reports_fetch_nothing,
        a_selection_the_focus_and_a_scroll_last_through_ten_updates,
        a_freeze_is_noticed_and_a_restart_is_outlived,
        a_run_leaves_its_final_report_on_the_page,
        reports_fit_a_desktop_a_phone_and_paper_with_any_number_of_classes,
    ]
    for test in tests:
        with ExitStack() as stack:
            lab = Lab(stack)
            test(lab)
            assert not lab.problems, lab.problems
        print(test.__name__, "ok")
    print(f"{len(tests)} passed, 0 failed")


if __name__ == "__main__":
    main()
