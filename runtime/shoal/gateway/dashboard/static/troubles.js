// Work that waits, and work that failed.

import { el, show } from "./dom.js";
import * as format from "./format.js";
import { card, caveats, empty, link, nodeLink } from "./parts.js";
import { href } from "./route.js";
import { read } from "./server.js";

const RESOURCES = { actor: "actors", "placement group": "placement_groups", job: "jobs" };

const heading = (tone, kind, name, count, aside) =>
  el(
    "div.heading",
    {},
    el(`span.badge.${tone}`, {}, kind),
    el("b", {}, name),
    count > 1 && el("span.tag", {}, `× ${format.number(count)}`),
    el("span.quiet", {}, aside),
  );

export function pendingItems(rows) {
  const item = ({ kind, id, name, count, reason, resources }) => {
    const named = id ? link(RESOURCES[kind], id, name || id) : el("a", { href: href("tasks", { name }) }, name);
    return el("article", {}, heading("waits", kind, named, count, format.bundles(resources)), el("p", {}, reason));
  };
  return rows.length ? rows.map(item) : empty("Nothing is waiting.");
}

export function failureItems(rows, inFull) {
  const item = ({ resource, id, name, count, time_ms, node_id, headline, text }) => {
    const aside = [resource !== "nodes" && node_id && [nodeLink(node_id), " · "], format.time(time_ms)];
    const top = heading("bad", resource.slice(0, -1), link(resource, id, name), count, aside);
    const more = inFull && text.trim() !== headline && el("pre", {}, text);
    return el("article", {}, top, el("p.mono", {}, headline), more);
  };
  return rows.length ? rows.map(item) : empty("Nothing has failed.");
}

function listPage(title, fetch, items) {
  const [notes, list] = [el("div.notes"), el("div.items")];
  return {
    element: el("div.page", {}, notes, card(title, list)),
    async refresh() {
      const answer = await fetch();
      show(notes, caveats(answer, "There are more failures than these."));
      show(list, items(answer.rows, true));
    },
  };
}

export const pendingPage = () =>
  listPage("Work that is not running yet, and why", () => read("pending"), pendingItems);
export const failuresPage = () =>
  listPage("Failures, with the latest of each kind", () => read("failures"), failureItems);
