// The force release: it shows what it will free, warns, and asks first.

/** @import {Lock, Transaction} from "./api.js" */
import { forceRelease, get, Refusal } from "./api.js";
import { counted, duration, find, html, show } from "./dom.js";
import { rowList } from "./views.js";

const PREVIEWED_ROWS = "10";

const dialog = find("release", HTMLDialogElement);
const form = find("release-form", HTMLFormElement);
const confirm = find("release-confirm", HTMLButtonElement);

/** Counts the openings, so that a late preview cannot stand above another xid's order. */
let openings = 0;

find("release-cancel", HTMLButtonElement).addEventListener("click", () => dialog.close());

/** @param {string} xid @param {() => void} released */
export async function askToRelease(xid, released) {
  const opening = ++openings;
  form.reset();
  confirm.disabled = true;
  show("release-problem");
  show("release-preview", html("p", { class: "quiet" }, "Looking at what it holds…"));
  dialog.showModal();

  const [holders, held] = await Promise.all([
    get("v1/transactions", { xid }),
    get("v1/locks", { xid, limit: PREVIEWED_ROWS }),
  ]);
  if (opening !== openings) return;
  show("release-preview");
  if (holders instanceof Refusal) return show("release-problem", holders.message);
  if (held instanceof Refusal) return show("release-problem", held.message);
  const [transaction] = holders.transactions;
  if (!transaction) return show("release-problem", `${xid} holds no locks any more.`);

  show("release-preview", ...preview(transaction, held.locks));
  confirm.disabled = false;
  form.onsubmit = async (event) => {
    event.preventDefault();
    confirm.disabled = true;
    const answer = await forceRelease(xid, find("reason", HTMLInputElement).value);
    const isRefused = answer instanceof Refusal;
    show("done", isRefused ? null : `Released ${counted(answer.released, "row")} of ${xid}.`);
    released();
    if (opening !== openings) return;
    confirm.disabled = false;
    if (isRefused) show("release-problem", answer.message);
    else dialog.close();
  };
}

/** @param {Transaction} transaction @param {Lock[]} locks */
function preview({ xid, rows, owner, age_ms, status }, locks) {
  const whose = owner === null ? "" : ` (${owner})`;
  const risk =
    status === "rollbacking"
      ? "This transaction is rolling back. Once its rows are free, its undo can overwrite newer data."
      : "If this transaction still runs and later rolls back, its undo can overwrite newer data.";
  return [
    html(
      "p",
      {},
      "This closes ",
      html("code", {}, xid),
      `${whose}, which has held locks for ${duration(age_ms)}, and frees ${counted(rows, "row")}:`,
    ),
    rowList(
      locks.map((lock) => `${lock.table}:${lock.pk} in ${lock.resource_id}`),
      rows,
    ),
    html("p", { class: status === "rollbacking" ? "warning" : "caution" }, risk),
  ];
}
