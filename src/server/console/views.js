// The figures and the tables.

/** @import {AuditEntry, Lock, Overview, Row, Transaction, Wait} from "./api.js" */
/** @import {Child} from "./dom.js" */
import { counted, duration, filtered, html, number } from "./dom.js";

/** Rates are averaged over this many seconds, so that they can be read while they change. */
const RATE_SECONDS = 5;

const CONTENDED_ROWS = 6;
const AUDITED_ROWS = 5;

/** @param {Overview} overview */
export function figures(overview) {
  const recent = overview.history.slice(-RATE_SECONDS);
  /** @param {"grants" | "conflicts"} name */
  const rate = (name) => recent.reduce((sum, second) => sum + second[name] / recent.length, 0);
  /** @param {string} label @param {number | null} value */
  const figure = (label, value, format = number) =>
    html(
      "div",
      { class: "card" },
      html("dt", {}, label),
      html("dd", {}, value === null ? "–" : format(value)),
    );
  return [
    figure("Grants a second", rate("grants")),
    figure("Conflicts a second", rate("conflicts")),
    figure("Locks held", overview.locks),
    figure("Oldest lock", overview.oldest_lock_ms, duration),
    figure("Waiting", overview.waiters),
    figure("Deadlocks since start", overview.deadlocks),
  ];
}

/**
 * A row whose waiters are all granted in turn causes no conflict, so waiters count as well.
 * @param {Overview["contended"]} refused
 * @param {Wait[]} waits
 */
export function contended(refused, waits) {
  /** @param {Row} row */
  const key = (row) => JSON.stringify([row.resource_id, row.table, row.pk]);
  const rows = new Map(refused.map((row) => [key(row), { ...row, waiters: 0 }]));
  for (const edge of waits.flatMap((wait) => wait.blocked_by)) {
    const row = rows.get(key(edge)) ?? { ...edge, conflicts: 0, waiters: 0 };
    row.waiters += 1;
    rows.set(key(edge), row);
  }
  const worst = [...rows.values()].sort(
    (a, b) => b.conflicts + b.waiters - a.conflicts - a.waiters,
  );
  return table(worst.slice(0, CONTENDED_ROWS), "No conflicts, and nobody is waiting.", {
    Row: (row) => html("span", {}, rowLink(row), " ", quiet(row.resource_id)),
    Conflicts: (row) => number(row.conflicts),
    Waiting: (row) => number(row.waiters),
  });
}

/** @param {Transaction[]} items @param {string} empty */
export function transactions(items, empty) {
  return table(items, empty, {
    xid: (item) => xidLink(item.xid),
    Owner: (item) => item.owner ?? quiet("–"),
    Status: (item) => badge(item.status),
    Rows: (item) => number(item.rows),
    Age: age,
    Lease: (item) => (item.lease_ms === null ? quiet("none") : `${duration(item.lease_ms)} left`),
    "": (item) => html("button", { type: "button", "data-release": item.xid }, "Force release…"),
  });
}

/** @param {Lock[]} items @param {string} empty */
export function locks(items, empty) {
  return table(items, empty, {
    Resource: (lock) => lock.resource_id,
    Table: (lock) => html("code", {}, lock.table),
    "Primary key": (lock) => html("code", {}, lock.pk),
    xid: (lock) => xidLink(lock.xid),
    Branch: (lock) => html("code", {}, lock.branch_id),
    Owner: (lock) => lock.owner ?? quiet("–"),
    Status: (lock) => badge(lock.status),
    Age: age,
  });
}

/** @param {AuditEntry[]} entries */
export function audit(entries) {
  return table(entries, "No forced release or expiry is on record.", {
    When: (entry) => html("time", { title: entry.at }, new Date(entry.at).toLocaleString()),
    xid: (entry) => xidLink(entry.xid),
    Action: (entry) => badge(entry.action),
    By: (entry) => entry.operator ?? quiet("–"),
    Reason: (entry) => entry.reason,
    Freed: (entry) => rowList(entry.row_keys.slice(0, AUDITED_ROWS), entry.released),
  });
}

/** @param {string[]} shown @param {number} total */
export function rowList(shown, total) {
  const more = total - shown.length;
  return html(
    "ul",
    { class: "rows" },
    ...shown.map((row) => html("li", {}, html("code", {}, row))),
    more > 0 ? html("li", { class: "quiet" }, `and ${counted(more, "more row")}`) : null,
  );
}

/**
 * @param {string} parameter The one in the page's URL that holds this listing's cursor.
 * @param {string | null} next
 */
export function pager(parameter, next) {
  const query = new URLSearchParams(location.search);
  if (next === null && !query.has(parameter)) return null;
  /** @param {string} label @param {string} rel @param {boolean} leadsAnywhere */
  const link = (label, rel, leadsAnywhere) =>
    html("a", { class: "button", rel, ...(leadsAnywhere && { href: `?${query}` }) }, label);
  const isLater = query.has(parameter);
  query.delete(parameter);
  const first = link("First page", "first", isLater);
  query.set(parameter, next ?? "");
  return html("div", { class: "actions" }, first, link("Next page", "next", next !== null));
}

/**
 * @template T
 * @param {T[]} items
 * @param {string} empty
 * @param {Record<string, (item: T) => Child>} columns By heading.
 */
function table(items, empty, columns) {
  if (items.length === 0) return html("p", { class: "empty" }, empty);
  const named = Object.entries(columns);
  const headings = named.map(([name]) => html("th", { scope: "col", "data-column": name }, name));
  const rows = items.map((item) =>
    html("tr", {}, ...named.map(([name, cell]) => html("td", { "data-column": name }, cell(item)))),
  );
  return html(
    "table",
    {},
    html("thead", {}, html("tr", {}, ...headings)),
    html("tbody", {}, ...rows),
  );
}

/** @param {string} xid */
function xidLink(xid) {
  return html("a", { href: filtered({ xid }) }, html("code", {}, xid));
}

/** @param {Row} row */
function rowLink({ resource_id, table, pk }) {
  const href = filtered({ resource_id, table, pk });
  return html("a", { href }, html("code", {}, `${table}:${pk}`));
}

/** @param {{since: string, age_ms: number}} held */
function age({ since, age_ms }) {
  return html("time", { title: `since ${since}` }, duration(age_ms));
}

/** @param {string} word */
function badge(word) {
  return html("span", { class: "badge", "data-word": word }, word);
}

/** @param {string} text */
function quiet(text) {
  return html("span", { class: "quiet" }, text);
}
