// Small pieces that several pages share.

import { el } from "./dom.js";
import * as format from "./format.js";
import { changing, opening } from "./route.js";
import { cluster, now } from "./server.js";

export const badge = (state) => el(`span.badge.${format.tone(state)}`, {}, format.stateName(state));
export const mono = (text) => el("span.mono", {}, text);
export const empty = (text) => el("p.empty", {}, text);
/** If the answer fails, this says so. */
export const loading = () => el("p.empty.loading", {}, "Loading…");

export const link = (resource, id, text, more) =>
  id && el("a", changing(opening(resource, id, more)), text ?? mono(format.shortId(id)));

export const nodeName = (id) => cluster.byId.get(id)?.node_name ?? id?.slice(0, 8);
export const nodeLink = (id) => link("nodes", id, nodeName(id));
export const nodeState = (node) => (node.is_draining ? "DRAINING" : node.state);
export const booked = (node, name) =>
  node.state === "ALIVE" ? (node.resources_total[name] ?? 0) - (node.resources_available[name] ?? 0) : 0;

export const elapsed = (startMs, endMs) => (startMs ? (endMs || now()) - startMs : null);

export const card = (title, body, aside) =>
  el("section.card", {}, el("h2", {}, el("span", {}, title), aside), body);

/** With `warns`, it turns red when it is nearly full. */
export function meter(used, total, text, warns = false) {
  const share = total ? Math.min(used / total, 1) : 0;
  const fill = el(warns && share > 0.9 ? "i.bad" : "i", { style: { width: `${(share * 100).toFixed(1)}%` } });
  return el("span.meter", {}, el("span.track", {}, fill), text && el("span", {}, text));
}

export function facts(entries) {
  const known = entries.filter(([, value]) => value != null && value !== "" && value !== false);
  return el("dl", {}, known.map(([name, value]) => [el("dt", {}, name), el("dd", {}, value)]));
}

/** What an answer lacks. */
export function caveats({ missing = [], truncated }, whenTruncated) {
  const more = missing.length > 3 ? ` So it is with ${missing.length - 3} more.` : "";
  return [
    truncated && el("p.note", {}, whenTruncated),
    missing.length > 0 && el("p.note", {}, `Incomplete. ${missing.slice(0, 3).join(" ")}${more}`),
  ];
}
