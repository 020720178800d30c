"""Opens the report and the dashboard of real studies in headless Chromium, and fails on any console error.

Usage: browser.py TENFOLD [FOLDER FOR SCREENSHOTS]
"""

import json
import os
import shutil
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


def main():
    tenfold, shots = os.path.abspath(sys.argv[1]), Path(sys.argv[2]).resolve() if len(sys.argv) > 2 else None
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))

        def run(arguments):
            return subprocess.run([tenfold, *arguments.split()], cwd=folder, capture_output=True, text=True).stdout

        def serve(arguments):
            process = subprocess.Popen([tenfold, *arguments.split()], cwd=folder, stderr=subprocess.DEVNULL)
            stack.callback(process.wait)
            stack.callback(process.terminate)

        lines = SAMPLE.read_text().splitlines(keepends=True)
        (folder / "data.csv").write_text("".join(lines[:601]).replace("plot", "<img src=x onerror=alert(2)>"))
        (folder / "less.csv").write_text("".join(lines[:301]))
        serve("coordinator --state hub --listen 127.0.0.1:0")
        for _ in range(300):
            if (folder / "hub/local.access").exists():
                break
            time.sleep(0.1)
        for name, models in STUDIES.items():
            (folder / f"{name}.toml").write_text(START + models)
            assert "submitted" in run(f"submit {name}.toml --access hub/user.access")
        link = json.loads(run("status --state hub --json"))["dashboard"]

        chromium = stack.enter_context(sync_playwright()).chromium
        page = chromium.launch(executable_path=shutil.which("chromium"), args=QUIET.split()).new_page()
        problems, fetched = [], []
        page.on("console", lambda message: message.type in ("error", "warning") and problems.append(message.text))
        page.on("pageerror", lambda error: problems.append(str(error)))
        page.on("dialog", lambda dialog: problems.append(f"a script ran: {dialog.message}"))
        page.on("request", lambda request: fetched.append(request.url))
        expect.set_options(timeout=240_000)

        def look(name):
            for scheme, width in [("light", 1200), ("dark", 380)]:
                page.emulate_media(color_scheme=scheme)
                page.set_viewport_size({"width": width, "height": 900})
                assert page.evaluate("document.documentElement.scrollWidth") <= width, f"{name} overflows at {width}"
                if shots:
                    page.screenshot(path=shots / f"{name}-{scheme}.png", full_page=True)

        page.goto(link)
        assert "token" not in page.url
        page.get_by_role("link", name="two").click()
        expect(page.locator("#live")).to_contain_text("none is connected")
        serve("worker --access hub/worker.access --state cache")
        # Nothing reloads the page from here on.
        expect(page.locator("#live td i.done")).to_have_count(16)
        expect(page.locator("#report")).to_contain_text("Critical differences")
        look("study")
        page.get_by_role("link", name="All studies").click()
        expect(page.locator("#live .incomplete")).to_have_count(1)
        expect(page.locator("#live")).to_contain_text("diverged")
        look("overview")

        for name, heading in [("two", "Attention"), ("many", "The sweep of swept")]:
            run(f"report {name} --state hub --out {name}")
            fetched.clear()
            page.goto((folder / name / "report.html").as_uri())
            expect(page.get_by_role("heading", name=heading, exact=True).first).to_be_visible()
            assert [url for url in fetched if not url.startswith(link.split("/?")[0])] == [page.url], fetched
            look(name)
        assert not problems, problems
    print("1 passed, 0 failed")


if __name__ == "__main__":
    main()
