// A job's attempts by node and worker. Dragging across it asks for that window.

import { el } from "./dom.js";
import * as format from "./format.js";
import { link, mono } from "./parts.js";

const COLOURS = 7;
const TICKS = 5;
const LEAST_DRAG_PX = 5;

export const seconds = (value) => (value ? format.duration(1000 * value) : "0");
export const percent = (share) => `${(100 * share).toFixed(3)}%`;

export function timeline({ nodes, window_s: [low, high], by_name }, zoom) {
  const names = by_name.toSorted((a, b) => b.seconds.running - a.seconds.running).map(({ name }) => name).slice(0, COLOURS);
  const colour = (name) => `series-${names.includes(name) ? names.indexOf(name) : COLOURS}`;
  const at = (time) => Math.min(Math.max((time - low) / (high - low), 0), 1);

  function span({ start_s, end_s, name, task_id, fetch_s, attempts, failed, is_critical }) {
    const left = at(start_s);
    const width = at(end_s) - left;
    const bar = link("tasks", task_id, width < 0.03 ? " " : attempts > 1 ? `${name} × ${attempts}` : name);
    bar.className = `span ${colour(name)} ${width > 0.004 ? "wide" : ""} ${failed ? "failed" : ""} ${is_critical ? "critical" : ""}`;
    bar.title = [
      attempts > 1 ? `${format.number(attempts)} attempts, the longest ${name}` : name,
      `${seconds(end_s - start_s)} from ${seconds(start_s)}`,
      fetch_s > 0 && `${seconds(fetch_s)} fetching arguments`,
      failed > 0 && `${failed} failed`,
    ].filter(Boolean).join("\n");
    bar.draggable = false;
    bar.tabIndex = -1;
    Object.assign(bar.style, { left: percent(left), width: percent(width) });
    if (attempts === 1 && fetch_s > 0) bar.style.setProperty("--fetch", percent((at(start_s + fetch_s) - left) / width));
    return bar;
  }

  function strip(kind, children) {
    const element = el(`div.strip.${kind}`, {}, children);
    element.addEventListener("pointerdown", (down) => drag(down, element));
    return element;
  }

  function drag(down, element) {
    const { left, width } = element.getBoundingClientRect();
    const [band, ended] = [el("i.band"), new AbortController()];
    const range = ({ clientX }) => [down.clientX, clientX].map((x) => Math.min(Math.max((x - left) / width, 0), 1)).sort((a, b) => a - b);
    const isDrag = ({ clientX }) => Math.abs(clientX - down.clientX) >= LEAST_DRAG_PX;
    const on = (name, listener) => addEventListener(name, listener, { signal: ended.signal });
    const end = () => (ended.abort(), band.remove());
    on("pointermove", (move) => {
      if (!isDrag(move)) return;
      const [from, to] = range(move);
      element.setPointerCapture(down.pointerId); // so that letting go opens no task
      Object.assign(band.style, { left: percent(from), width: percent(to - from) });
      element.append(band);
    });
    on("pointercancel", end);
    on("pointerup", (up) => {
      end();
      const [from, to] = range(up).map((share) => (low + share * (high - low)).toFixed(6));
      if (isDrag(up) && +from < +to) zoom(from, to);
    });
  }

  const row = (kind, label, middle, total) => el(`div.lane.${kind}`, {}, el("div", {}, label), middle, el("div.quiet", {}, total));
  function node({ node_id, name, busy, busy_s, workers, more_workers }) {
    const most = Math.max(...busy, 1);
    const column = (value) => el("i", { title: `${format.number(value)} running`, style: { height: percent(value / most) } });
    const label = ({ worker_id, actor_id }) => (actor_id ? ["Actor ", link("actors", actor_id)] : ["Worker ", mono(worker_id.slice(0, 8))]);
    return [
      row("node", link("nodes", node_id, name), strip("load", busy.map(column)), seconds(busy_s)),
      workers.map((each) => row("worker", label(each), strip("spans", each.spans.map(span)), seconds(each.busy_s))),
      more_workers > 0 && row("worker", el("span.quiet", {}, `${format.number(more_workers)} less busy`), el("div"), ""),
    ];
  }

  const digits = Math.min(Math.max(Math.ceil(-Math.log10((high - low) / TICKS)) + 1, 0), 6);
  const ticks = Array.from({ length: TICKS + 1 }, (_, index) => el("span", {}, `${(low + (index * (high - low)) / TICKS).toFixed(digits)} s`));
  const key = (name, kind) => el("span", {}, el(`i.swatch.${kind}`), name);
  return el(
    "div.timeline",
    {},
    el("div.legend", {}, names.map((name) => key(name, colour(name))), key("on the critical path", "critical"), key("failed", "failed")),
    row("ticks", "", el("div.quiet", {}, ticks), "Busy"),
    nodes.map(node),
  );
}
