// Work that waits, and work that failed.

import { el, show } from "./dom.js";
import * as format from "./format.js";
import { card, caveats, empty, link, loading, nodeLink } from "./parts.js";
import { filterBox, following, href, typedFilter } from "./route.js";
import { read } from "./server.js";

const RESOURCES = { actor: "actors", "placement group": "placement_groups", job: "jobs" };
const MOST_ITEMS = 200;
const MOST_NAMES = 20;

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
  const item = ({ kind, id, name, count, reason, resources, actor_names: names }) => {
    const named = id ? link(RESOURCES[kind], id, name || format.shortId(id)) : el("a", { href: href("tasks", { name }) }, name);
    const more = names.length > MOST_NAMES && ` and ${format.number(names.length - MOST_NAMES)} more`;
    const called = names.length > 0 && el("p", {}, "Named ", names.slice(0, MOST_NAMES).join(", "), more);
    return el("article", {}, heading("waits", kind, named, count, format.bundles(resources)), called, el("p", {}, reason));
  };
  return rows.length ? rows.map(item) : empty("Nothing is waiting.");
}

export function failureItems(rows, inFull) {
  const item = ({ resource, id, name, count, time_ms, node_id, headline, text, attempt, origin }) => {
    const aside = [resource !== "nodes" && node_id && [nodeLink(node_id), " · "], format.time(time_ms)];
    const top = heading("bad", resource.slice(0, -1), link(resource, id, name, { attempt: attempt != null && attempt + 1 }), count, aside);
    if (origin) return el("article", {}, top, el("p", {}, "An argument could not be computed, since ", link("tasks", origin), " failed."));
    const more = inFull && text.trim() !== headline && el("pre", {}, text);
    return el("article", {}, top, el("p.mono", {}, headline), more);
  };
  return rows.length ? rows.map(item) : empty("Nothing has failed.");
}

export function pendingPage() {
  let answer;
  const [notes, list] = [el("div.notes"), el("div.items", following(draw), loading())];

  function draw() {
    if (!answer) return;
    const test = typedFilter();
    const texts = (row) => [row.kind, row.name, row.reason, format.bundles(row.resources), ...row.actor_names];
    const rows = test ? answer.rows.filter((row) => test(texts(row))) : answer.rows;
    const cut = `Only ${MOST_ITEMS} of ${format.number(rows.length)} are listed. Filter searches them all.`;
    show(notes, caveats({ ...answer, truncated: rows.length > MOST_ITEMS }, cut));
    show(list, test && !rows.length ? empty("Nothing matches.") : pendingItems(rows.slice(0, MOST_ITEMS)));
  }

  return {
    element: el("div.page", {}, notes, card("Work that is not running yet, and why", list, filterBox("q"))),
    async refresh() {
      answer = await read("pending");
      draw();
    },
  };
}

export function failuresPage() {
  const [notes, list] = [el("div.notes"), el("div.items", {}, loading())];
  const all = el("a", { href: href("tasks", { state: "FAILED" }) }, "Search failed tasks");
  return {
    element: el("div.page", {}, notes, card("Failures, with the latest of each kind", list, all)),
    async refresh() {
      const answer = await read("failures");
      show(notes, caveats(answer, "There are more failures than these."));
      show(list, failureItems(answer.rows, true));
    },
  };
}
