// Numbers, times and states, as people read them.

const NUMBER = new Intl.NumberFormat("en", { maximumFractionDigits: 2 });
const CLOCK = new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hourCycle: "h23" });
const DAY = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric" });

export const number = (value) => NUMBER.format(value);
export const percent = (value) => (value == null ? "–" : `${Math.round(value)}%`);
export const plural = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const sum = (items, read = (item) => item) =>
  items.reduce((total, item) => total + (read(item) ?? 0), 0);

export function bytes(size, like = size) {
  const power = Math.max(0, Math.min(5, Math.floor(Math.log2(like || 1) / 10)));
  const value = size / 1024 ** power;
  return `${+value.toFixed(value < 100 ? 1 : 0)} ${["B", "KiB", "MiB", "GiB", "TiB", "PiB"][power]}`;
}

export const bytesOf = (used, total) => `${bytes(used, total).split(" ")[0]} / ${bytes(total)}`;

export function duration(ms) {
  if (ms == null) return "";
  const s = Math.max(ms, 0) / 1000;
  const [minutes, hours] = [Math.floor(s / 60), Math.floor(s / 3600)];
  if (s < 1) return `${+(s * 1000).toFixed(s < 0.01 ? 2 : 0)} ms`;
  if (s < 60) return `${s.toFixed(s < 10 ? 1 : 0)} s`;
  if (hours < 1) return `${minutes} min ${Math.floor(s % 60)} s`;
  return hours < 48 ? `${hours} h ${minutes % 60} min` : `${Math.floor(hours / 24)} d ${hours % 24} h`;
}

export function time(ms) {
  if (!ms) return "";
  const today = new Date(ms).toDateString() === new Date().toDateString();
  return today ? CLOCK.format(ms) : `${DAY.format(ms)} ${CLOCK.format(ms)}`;
}

/** Of a task, an actor or a group, as `shoal.model.short_ids` writes it. */
export function shortId(id) {
  if (!/^[0-9a-f]{68,}$/.test(id)) return id;
  const counter = BigInt(`0x${id.slice(0, 16)}`);
  return `${id.slice(24, 32)}-${["", ..."abcdefg"][counter >> 61n]}${BigInt.asUintN(61, counter)}`;
}

export function amount(name, value) {
  if (/^(object_store_)?memory$/.test(name)) return bytes(value);
  return value > 0 && value < 0.01 ? String(Number(value.toFixed(4))) : number(value);
}

/** Libraries wrap a user's code in a class of their own, and name that code in `__repr__`. */
export const actorName = (row) => row.name || (row.repr_name === row.class_name ? "" : row.repr_name);

export const resources = (amounts) =>
  Object.entries(amounts ?? {})
    .map(([name, value]) => `${amount(name, value)} ${name}`)
    .join(", ");

export function bundles(list) {
  const counts = new Map();
  for (const text of list.map(resources)) counts.set(text, (counts.get(text) ?? 0) + 1);
  return [...counts].map(([text, count]) => (count > 1 ? `${count} × ${text}` : text)).join("; ");
}

const STATE_NAMES = {
  PENDING_ARGS_AVAIL: "Waits for arguments",
  DEPENDENCIES_UNREADY: "Waits for arguments",
  PENDING_NODE_ASSIGNMENT: "Waits for a worker",
  PENDING_CREATION: "Pending",
  SUBMITTED_TO_WORKER: "Queued on worker",
  CREATED: "Placed",
};
const TONES = {
  RUNNING: "busy",
  ALIVE: "good",
  CREATED: "good",
  FINISHED: "good",
  SUCCEEDED: "good",
  FAILED: "bad",
  DEAD: "over",
  STOPPED: "over",
  REMOVED: "over",
  INFO: "over",
  ERROR: "bad",
};

export const stateName = (state) =>
  STATE_NAMES[state] ?? state[0] + state.slice(1).toLowerCase().replaceAll("_", " ");
export const tone = (state) => TONES[state] ?? "waits";
