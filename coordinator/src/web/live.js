// Keeps the dashboard current, and says so when it cannot.
import { patch } from "/patch.js";

const [live, report, notice, filter] = ["live", "report", "notice", "filter"].map((id) => document.getElementById(id));
const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
const version = () => live.querySelector("[data-version]")?.dataset.version;
const TIME = { dateStyle: "medium", timeStyle: "medium" };

// What keeps each part of the page from being current.
const troubles = new Map();
let requests = new AbortController();
let hasEnded = false;

function note(source, trouble) {
  if (trouble) troubles.set(source, trouble);
  else troubles.delete(source);
  const message = troubles.get("pulse") ?? [...troubles.values()][0] ?? "";
  if (notice.textContent !== message) notice.textContent = message;
  notice.hidden = !message;
}

function localise(root) {
  for (const time of root.querySelectorAll("time")) time.textContent = new Date(time.dateTime).toLocaleString([], TIME);
}

async function load(address, signal) {
  const response = await fetch(address, { signal });
  const template = document.createElement("template");
  template.innerHTML = await response.text();
  if (!response.ok) throw new RangeError((template.content.querySelector(".alarm") ?? template.content).textContent);
  return template.content;
}

// Returns whether the part is now current.
async function refresh(part) {
  const address = () => part.dataset.source + (part === live ? location.search : "");
  try {
    const asked = address();
    const fresh = await load(asked, requests.signal);
    localise(fresh);
    if (asked === address()) patch(part, fresh);
    note(part);
    return true;
  } catch (error) {
    // The pulse tells of a coordinator that does not answer.
    note(part, error instanceof RangeError && `Not up to date: ${error.message}`);
    return false;
  }
}

// A part that is slow to make is asked for less often.
async function keep(part, stamp) {
  let shown;
  while (!hasEnded) {
    const started = performance.now();
    const current = stamp();
    const isDue = current !== shown && !document.hidden && !troubles.has("pulse");
    const isCurrent = isDue && (await refresh(part));
    if (isCurrent) shown = current;
    await pause(isCurrent ? Math.min(Math.max(1000, 4 * (performance.now() - started)), 15000) : 500);
  }
}

// A question that costs nothing, so that a frozen coordinator is told from a slow report.
async function takePulse() {
  let answered = new Date();
  while (!hasEnded) {
    try {
      hasEnded = (await load("/pulse", AbortSignal.timeout(2500))).textContent === "ending";
      answered = new Date();
      note("pulse");
    } catch (error) {
      requests.abort();
      requests = new AbortController();
      const silence = "The coordinator is not answering. This page carries on by itself once it does.";
      const cause = error instanceof RangeError ? error.message : silence;
      note("pulse", `Not up to date since ${answered.toLocaleTimeString()}. ${cause}`);
    }
    if (!hasEnded) await pause(1000);
  }
  await Promise.all([live, report].filter(Boolean).map(refresh));
  notice.classList.remove("alarm");
  note("pulse", "The run has ended, and this page is final. Its files are in the results folder.");
}

filter?.addEventListener("input", () => {
  history.replaceState(null, "", filter.value ? `?${new URLSearchParams({ filter: filter.value })}` : "/");
  refresh(live);
});
localise(document);
takePulse();
keep(live, Date.now);
// The report is costly, so it is fetched again only when more tasks have ended.
if (report) keep(report, version);
