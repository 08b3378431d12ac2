// The server's answers, and the calls that fetch them.

/**
 * @typedef {{resource_id: string, table: string, pk: string}} Row
 * @typedef {Row & {xid: string, branch_id: string, owner: string | null, status: string,
 *   since: string, age_ms: number}} Lock
 * @typedef {{xid: string, rows: number, status: string, owner: string | null, since: string,
 *   age_ms: number, lease_ms: number | null}} Transaction
 * @typedef {Row & {holder: string}} Edge
 * @typedef {{xid: string | null, owner: string | null, blocked_by: Edge[], waited_ms: number}} Wait
 * @typedef {{xid: string, action: string, at: string, operator: string | null, reason: string,
 *   released: number, row_keys: string[]}} AuditEntry
 * @typedef {{grants: number, conflicts: number, failures: number}} Second
 * @typedef {{outage: string | null, locks: number | null, oldest_lock_ms: number | null,
 *   waiters: number | null, deadlocks: number | null,
 *   history: Second[], contended: (Row & {conflicts: number})[]}} Overview
 * @typedef {{
 *   "console/overview": Overview,
 *   "v1/waits": {waits: Wait[]},
 *   "v1/locks": {locks: Lock[], next: string | null},
 *   "v1/transactions": {transactions: Transaction[], next: string | null},
 *   "v1/admin/audit": {entries: AuditEntry[], next: string | null},
 * }} Answers
 */

const TOKEN_KEY = "rowlock-token";

/** Longer than the server's default request timeout, so that its own answer comes first. */
const TIMEOUT_MS = 20_000;

export class Refusal extends Error {
  /** @param {string} code @param {string} message */
  constructor(code, message) {
    super(message);
    this.code = code;
  }
}

export function hasToken() {
  return sessionStorage.getItem(TOKEN_KEY) !== null;
}

/** @param {string | null} token */
export function setToken(token) {
  if (token === null) sessionStorage.removeItem(TOKEN_KEY);
  else sessionStorage.setItem(TOKEN_KEY, token);
}

/**
 * @template {keyof Answers} Path
 * @param {Path} path
 * @param {Record<string, string | null>} [query] Null values are left out.
 * @returns {Promise<Answers[Path] | Refusal>}
 */
export function get(path, query = {}) {
  const given = new URLSearchParams();
  for (const [name, value] of Object.entries(query)) {
    if (value !== null) given.set(name, value);
  }
  return call(`${path}?${given}`, {});
}

/**
 * @param {string} xid
 * @param {string} reason
 * @returns {Promise<{released: number} | Refusal>}
 */
export function forceRelease(xid, reason) {
  return call("v1/admin/force-release", { method: "POST", body: JSON.stringify({ xid, reason }) });
}

/**
 * @template Answer
 * @param {string} url Relative, so that the console also works under a proxy's prefix.
 * @param {RequestInit} request
 * @returns {Promise<Answer | Refusal>}
 */
async function call(url, request) {
  const token = sessionStorage.getItem(TOKEN_KEY);
  try {
    const response = await fetch(url, {
      ...request,
      headers: token === null ? {} : { Authorization: `Bearer ${token}` },
      cache: "no-store",
      signal: AbortSignal.timeout(TIMEOUT_MS),
    });
    const body = await response.json();
    return response.ok ? body : new Refusal(body.error, body.message);
  } catch {
    return new Refusal("no_answer", "The server does not answer.");
  }
}
