// Keeps the page in step with the server and with its own URL.

/** @import {Child} from "./dom.js" */
import { get, hasToken, Refusal, setToken } from "./api.js";
import { chart } from "./chart.js";
import { find, html, show } from "./dom.js";
import { graph } from "./graph.js";
import { askToRelease } from "./release.js";
import * as views from "./views.js";

const REFRESH_MS = 2000;

/** Listing transactions reads every lock, so a slow refresh earns the database a longer rest. */
const REST_FACTOR = 5;
const MAX_REST_MS = 30_000;

const form = find("filters", HTMLFormElement);
const trail = find("trail", HTMLDetailsElement);
const fields = [...form.querySelectorAll("input"), ...form.querySelectorAll("select")];

let isPaused = false;
let timer = 0;

/** Counts the refreshes, so that the late answer to an old filter is not shown under a new one. */
let refreshes = 0;

async function refresh() {
  clearTimeout(timer);
  const own = ++refreshes;
  const isCurrent = () => own === refreshes;
  let rest = REFRESH_MS;
  if (await refreshOverview(isCurrent)) {
    const started = performance.now();
    await refreshListings(isCurrent);
    rest = Math.max(rest, Math.min(REST_FACTOR * (performance.now() - started), MAX_REST_MS));
  }
  const isSigningIn = !find("sign-in", HTMLElement).hidden;
  if (isCurrent() && !isPaused && !isSigningIn && !document.hidden) {
    timer = setTimeout(refresh, rest);
  }
}

/**
 * Says whether the database can be asked for the listings.
 * @param {() => boolean} isCurrent
 */
async function refreshOverview(isCurrent) {
  const [overview, waiting] = await Promise.all([get("console/overview"), get("v1/waits")]);
  if (!isCurrent()) return false;
  if (overview instanceof Refusal) {
    if (overview.code === "unauthorized") askForToken();
    else showState("No answer", `${overview.message} What is shown may be out of date.`);
    return false;
  }
  showSignIn(false);
  const waits = waiting instanceof Refusal ? [] : waiting.waits;
  show("figures", ...views.figures(overview));
  show("chart", chart(overview.history, find("chart", HTMLElement).clientWidth));
  show("contended", views.contended(overview.contended, waits));
  showAnswer("waits", waiting, () => graph(waits));
  if (overview.outage !== null) {
    const problem = `The database is away: ${overview.outage}. Locks stay held.`;
    showState("Database away", `${problem} The lists may be out of date.`);
    return false;
  }
  showState(isPaused ? "Paused" : "Live", null);
  return true;
}

/** @param {() => boolean} isCurrent */
async function refreshListings(isCurrent) {
  const url = new URLSearchParams(location.search);
  const filters = Object.fromEntries(fields.map(({ name }) => [name, url.get(name)]));
  const isFiltered = fields.some(({ name }) => url.has(name));
  const empty = isFiltered ? "Nothing matches these filters." : "No locks are held.";

  const locks = async () => {
    const paging = { limit: url.get("limit") ?? "25", after: url.get("after") };
    const answer = await get("v1/locks", { ...filters, ...paging });
    if (!isCurrent()) return;
    showAnswer("locks", answer, (page) => [
      views.locks(page.locks, url.has("after") ? "No more locks." : empty),
      views.pager("after", page.next),
    ]);
  };
  const transactions = async () => {
    const after = url.get("transactions_after");
    const answer = await get("v1/transactions", { ...filters, limit: "10", after });
    if (!isCurrent()) return;
    showAnswer("transactions", answer, (page) => [
      views.transactions(page.transactions, after === null ? empty : "No more transactions."),
      views.pager("transactions_after", page.next),
    ]);
  };
  const audit = async () => {
    const query = { xid: filters.xid, limit: "10", after: url.get("audit_after") };
    const answer = await get("v1/admin/audit", query);
    if (!isCurrent()) return;
    showAnswer("audit", answer, (page) => [
      views.audit(page.entries),
      views.pager("audit_after", page.next),
    ]);
  };
  await Promise.all([locks(), transactions(), trail.open && audit()]);
}

/**
 * @template Answer
 * @param {string} id
 * @param {Answer | Refusal} answer
 * @param {(answer: Answer) => Child[]} view
 */
function showAnswer(id, answer, view) {
  if (answer instanceof Refusal) show(id, html("p", { class: "problem" }, answer.message));
  else show(id, ...view(answer));
}

/** @param {string} state @param {string | null} problem */
function showState(state, problem) {
  show("state", state);
  show("outage", problem);
  find("outage", HTMLElement).hidden = problem === null;
  document.body.dataset.state = problem === null ? state.toLowerCase() : "away";
}

/** @param {boolean} isShown */
function showSignIn(isShown) {
  find("sign-in", HTMLElement).hidden = !isShown;
  find("main", HTMLElement).hidden = isShown;
  find("sign-out", HTMLElement).hidden = isShown || !hasToken();
}

function askForToken() {
  if (hasToken()) show("sign-in-problem", "The server does not know that token.");
  setToken(null);
  showState("Signed out", null);
  showSignIn(true);
  find("token", HTMLElement).focus();
}

function followUrl() {
  const url = new URLSearchParams(location.search);
  for (const field of fields) field.value = url.get(field.name) ?? "";
  trail.open ||= url.has("audit_after") || location.hash === "#trail";
  show("done");
  return refresh();
}

/** @param {string} href */
function go(href) {
  history.pushState(null, "", href);
  return followUrl().then(scrollToSection);
}

function scrollToSection() {
  document.getElementById(location.hash.slice(1))?.scrollIntoView();
}

document.addEventListener("click", (event) => {
  if (!(event.target instanceof Element)) return;
  const xid = event.target.closest("[data-release]")?.getAttribute("data-release");
  if (xid) askToRelease(xid, refresh);
  const href = event.target.closest("a[href^='?']")?.getAttribute("href");
  if (href && !event.ctrlKey && !event.metaKey && !event.shiftKey) {
    event.preventDefault();
    go(href);
  }
});

form.addEventListener("submit", (event) => {
  event.preventDefault();
  const given = fields.map(({ name, value }) => [name, value.trim()]).filter(([, value]) => value);
  go(`?${new URLSearchParams(given)}#held`);
});

find("sign-in", HTMLFormElement).addEventListener("submit", (event) => {
  event.preventDefault();
  const token = find("token", HTMLInputElement);
  setToken(token.value.trim());
  token.value = "";
  show("sign-in-problem");
  refresh().then(scrollToSection);
});

find("sign-out", HTMLElement).addEventListener("click", () => {
  setToken(null);
  location.reload();
});

find("pause", HTMLElement).addEventListener("click", () => {
  isPaused = !isPaused;
  show("pause", isPaused ? "Resume" : "Pause");
  refresh();
});

trail.addEventListener("toggle", () => trail.open && refresh());
document.addEventListener("visibilitychange", () => document.hidden || isPaused || refresh());
window.addEventListener("popstate", followUrl);
followUrl().then(scrollToSection);
