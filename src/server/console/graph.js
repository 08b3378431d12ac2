// The picture of who waits for whom. Arrows run from waiters to holders, so the transactions that
// hold everyone up stand on the right.

/** @import {Edge, Wait} from "./api.js" */
import { counted, duration, filtered, html, number, svg } from "./dom.js";

/**
 * One transaction, or several that wait for the same rows and hold nobody up.
 * @typedef {{xid: string | null, waits: Wait[], edges: Edge[], column: number, row: number}} Box
 */

const BOX = { width: 216, height: 46 };
const GAP = { x: 150, y: 10 };
const MAX_BOXES = 40;

/** A longer queue for the same rows is drawn as one box. */
const MAX_ALIKE = 3;

/** @param {Wait[]} waits */
export function graph(waits) {
  const blocked = waits.filter((wait) => wait.blocked_by.length > 0);
  if (blocked.length === 0) return [html("p", { class: "empty" }, "Nobody is waiting.")];
  const boxes = choose(gather(blocked));
  const holders = new Map(boxes.map((box) => [box.xid, box]));
  arrange(boxes, holders);

  const columns = Math.max(...boxes.map((box) => box.column));
  const width = (columns + 1) * (BOX.width + GAP.x) - GAP.x + 2;
  const height = (Math.max(...boxes.map((box) => box.row)) + 1) * (BOX.height + GAP.y);
  /** @param {Box} box */
  const corner = (box) => ({
    x: 1 + (columns - box.column) * (BOX.width + GAP.x),
    y: GAP.y / 2 + box.row * (BOX.height + GAP.y),
  });
  const arrows = boxes.flatMap((box) =>
    [...Map.groupBy(box.edges, (edge) => edge.holder)].flatMap(([xid, edges], index) => {
      const holder = holders.get(xid);
      return holder ? [arrow(corner(box), corner(holder), edges, index)] : [];
    }),
  );
  const picture = svg("svg", { width, height }, ...arrows, ...boxes.map((b) => draw(b, corner(b))));
  const left = blocked.length - boxes.reduce((sum, box) => sum + box.waits.length, 0);
  return [
    html("div", { class: "scroll" }, picture),
    left > 0 ? html("p", { class: "quiet" }, `Not drawn: ${counted(left, "newer waiter")}.`) : null,
  ];
}

/** @param {string | null} xid @param {Wait[]} waits @returns {Box} */
function box(xid, waits) {
  const edges = waits.flatMap((wait) => wait.blocked_by).map((edge) => [key(edge), edge]);
  const distinct = new Map(/** @type {[string, Edge][]} */ (edges));
  return { xid, waits, edges: [...distinct.values()], column: 0, row: -1 };
}

/** @param {Edge} edge */
function key({ holder, resource_id, table, pk }) {
  return JSON.stringify([holder, resource_id, table, pk]);
}

/** A box for each waiting transaction or long queue, oldest first. @param {Wait[]} waits */
function gather(waits) {
  const holders = new Set(waits.flatMap((wait) => wait.blocked_by.map((edge) => edge.holder)));
  const each = [...Map.groupBy(waits, (wait) => wait.xid ?? wait).values()].map((own) =>
    box(own[0].xid, own),
  );
  const alike = Map.groupBy(each, (one) =>
    one.xid !== null && holders.has(one.xid) ? one : one.edges.map(key).join(),
  );
  return [...alike.values()].flatMap((queue) => {
    const all = queue.flatMap((one) => one.waits);
    return queue.length > MAX_ALIKE ? [box(null, all)] : queue;
  });
}

/** The oldest waiters that fit, each with all that it waits for. @param {Box[]} waiters */
function choose(waiters) {
  const byXid = new Map(waiters.map((waiter) => [waiter.xid, waiter]));
  /** @type {Set<Box>} */
  const chosen = new Set();
  /** @param {Box} one */
  const add = (one) => {
    if (chosen.has(one) || chosen.size >= 2 * MAX_BOXES) return;
    chosen.add(one);
    for (const { holder } of one.edges) {
      const found = byXid.get(holder) ?? box(holder, []);
      byXid.set(holder, found);
      add(found);
    }
  };
  for (const waiter of waiters) {
    if (chosen.size < MAX_BOXES) add(waiter);
  }
  return [...chosen];
}

/**
 * Puts each box left of all that it waits for, and a holder level with its first waiter.
 * @param {Box[]} boxes
 * @param {Map<string | null, Box>} holders
 */
function arrange(boxes, holders) {
  /** @param {Box} one */
  const holdersOf = (one) => one.edges.flatMap((edge) => holders.get(edge.holder) ?? []);
  // A listing can catch a cycle just before it is broken, so no box is visited twice.
  const measured = new Set();
  /** @param {Box} one @returns {number} */
  const measure = (one) => {
    if (!measured.has(one)) {
      measured.add(one);
      one.column = Math.max(-1, ...holdersOf(one).map(measure)) + 1;
    }
    return one.column;
  };
  boxes.forEach(measure);

  let row = 0;
  /** @param {Box} one */
  const place = (one) => {
    if (one.row >= 0) return;
    one.row = row;
    for (const waiter of boxes) {
      if (waiter.column > one.column && holdersOf(waiter).includes(one)) place(waiter);
    }
    row = Math.max(row, one.row + 1);
  };
  boxes.toSorted((a, b) => a.column - b.column).forEach(place);
}

/** @param {Box} one @param {{x: number, y: number}} corner */
function draw({ xid, waits }, { x, y }) {
  const [oldest] = waits;
  const name = xid ?? (waits.length === 1 ? "a check" : `${number(waits.length)} waiters`);
  const owner = oldest?.owner && xid !== null ? ` · ${oldest.owner}` : "";
  const note = oldest ? `waiting ${duration(oldest.waited_ms)}${owner}` : "holding, not waiting";
  return svg(
    xid === null ? "g" : "a",
    { class: oldest ? "box" : "box holder", ...(xid !== null && { href: filtered({ xid }) }) },
    svg("title", {}, `${name}, ${note}`),
    svg("rect", { x, y, ...BOX, rx: 8 }),
    svg("text", { class: "name", x: x + 12, y: y + 19 }, shorten(name, 25)),
    svg("text", { x: x + 12, y: y + 36 }, shorten(note, 32)),
  );
}

/**
 * @param {{x: number, y: number}} waiter
 * @param {{x: number, y: number}} holder
 * @param {Edge[]} edges
 * @param {number} index Among the waiter's arrows. There is room to label two.
 */
function arrow(waiter, holder, edges, index) {
  const [x1, y1] = [waiter.x + BOX.width, waiter.y + BOX.height / 2];
  const [x2, y2] = [holder.x - 7, holder.y + BOX.height / 2];
  const rows = edges.map((edge) => `${edge.table}:${edge.pk}`);
  const label =
    rows.length > 1 ? `${shorten(rows[0], 11)} +${rows.length - 1}` : shorten(rows[0], 14);
  return svg(
    "g",
    { class: "arrow" },
    svg("title", {}, `waits for ${rows.join(", ")}, held by ${edges[0].holder}`),
    svg("path", { d: `M${x1},${y1} H${x2 - 40} C${x2 - 14},${y1} ${x2 - 28},${y2} ${x2},${y2}` }),
    svg("polygon", { points: `${x2},${y2 - 4} ${x2 + 7},${y2} ${x2},${y2 + 4}` }),
    index < 2 ? svg("text", { x: x1 + 8, y: y1 + (index ? 15 : -6) }, label) : null,
  );
}

/** Keeps both ends, since Seata's xids differ at the last. @param {string} text @param {number} most */
function shorten(text, most) {
  const chars = [...text];
  if (chars.length <= most) return text;
  const half = Math.floor((most - 1) / 2);
  return `${chars.slice(0, half).join("")}…${chars.slice(-half).join("")}`;
}
