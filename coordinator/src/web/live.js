// Keeps the dashboard current. The report is costly, so it is fetched again only when more tasks have ended.
const [live, report, notice] = ["live", "report", "notice"].map((id) => document.getElementById(id));
const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
const version = () => live.querySelector("[data-version]")?.dataset.version;

async function refresh(part) {
  const response = await fetch(part.dataset.source);
  const text = await response.text();
  if (!response.ok) throw new Error(text);
  if (part.shown === text) return;
  const opened = [...part.querySelectorAll("details")].map((details) => details.open);
  const scrolled = [...part.querySelectorAll(".scroll")].map((box) => [box.scrollLeft, box.scrollTop]);
  part.innerHTML = part.shown = text;
  part.querySelectorAll("details").forEach((details, at) => (details.open = opened[at] ?? false));
  part.querySelectorAll(".scroll").forEach((box, at) => box.scrollTo(...(scrolled[at] ?? [0, 0])));
}

async function keep(update) {
  for (;;) {
    const started = Date.now();
    try {
      if (!document.hidden) await update();
    } catch (error) {
      notice.textContent = `Not up to date: ${error.message}`;
      notice.hidden = false;
    }
    await pause(Math.max(1000, 5 * (Date.now() - started)));
  }
}

keep(async () => {
  await refresh(live);
  notice.hidden = true;
});

let reported;
if (report) {
  keep(async () => {
    const current = version();
    if (current === reported) return;
    await refresh(report);
    reported = current;
  });
}
