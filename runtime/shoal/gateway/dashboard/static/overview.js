// The cluster at a glance.

import { usageCharts } from "./chart.js";
import { el, show } from "./dom.js";
import * as format from "./format.js";
import { booked, card, caveats, loading } from "./parts.js";
import { href } from "./route.js";
import { cluster, read } from "./server.js";
import { byActivity, countOf, functionsTable, nodesTable } from "./tables.js";
import { failureItems, pendingItems } from "./troubles.js";

const { number, sum } = format;
const ITEMS = 3;
const brief = () => el("div.items.brief", {}, loading());

const tile = (page, title, value, note, tone = "") =>
  el("a.card.tile", { href: href(page) }, el("span", {}, title), el(`b.${tone}`, {}, value), el("span.quiet", {}, note));

function tiles(tasks, actors, pending, failures) {
  const alive = cluster.nodes.filter((node) => node.state === "ALIVE");
  const draining = alive.filter((node) => node.is_draining).length;
  const all = (summary, tone) => number(sum(summary, (row) => countOf(row.state_counts, tone)));
  const store = (field) => sum(alive, (node) => node.sample?.store[field]);
  const resource = (name) => {
    const total = sum(alive, (node) => node.resources_total[name]);
    const taken = sum(alive, (node) => booked(node, name));
    return total > 0 && tile("nodes", `${name}s booked`, number(taken), `of ${number(total)}`);
  };
  const [waiting, failed] = [pending, failures].map(({ rows }) => sum(rows, (row) => row.count));
  const kinds = ({ rows }) => `of ${format.plural(rows.length, "kind")}`;
  const spilled = store("on_disk_bytes") ? `, ${format.bytes(store("on_disk_bytes"))} spilled` : "";
  return [
    tile("nodes", "Nodes", number(alive.length), `${draining} draining, ${cluster.nodes.length - alive.length} gone`),
    resource("CPU"),
    resource("GPU"),
    tile("nodes", "Object store", format.bytes(store("used_bytes")), `of ${format.bytes(store("capacity_bytes"))}${spilled}`),
    tile("tasks", "Tasks running", all(tasks, "busy"), `${all(tasks, "good")} finished`),
    tile("actors", "Actors alive", all(actors, "good"), `${all(actors, "over")} dead`),
    tile("pending", "Pending", number(waiting), waiting ? kinds(pending) : "", waiting ? "waits" : ""),
    tile("failures", "Failures", number(failed) + (failures.truncated ? "+" : ""), failed ? kinds(failures) : "", failed ? "bad" : ""),
  ];
}

export function overviewPage() {
  const [top, notes, waits, fails] = [el("div.tiles"), el("div.notes"), brief(), brief()];
  const [charts, nodes, functions] = [usageCharts(), nodesTable(8, "nodes"), functionsTable(8)];
  const all = (page) => el("a", { href: href(page) }, "Show all");
  return {
    element: el(
      "div.page",
      {},
      notes,
      top,
      charts.element,
      card("Nodes", nodes.element, all("nodes")),
      el(
        "div.columns",
        {},
        card("Tasks", functions.element, all("tasks")),
        card("Pending", waits, all("pending")),
        card("Failures", fails, all("failures")),
      ),
    ),
    async refresh() {
      nodes.rows = cluster.nodes;
      const [history, tasks, actors, pending, failures] = await Promise.all([
        read("history/cluster"),
        read("summary/tasks"),
        read("summary/actors"),
        read("pending"),
        read("failures"),
      ]);
      const [taskRows, actorRows] = [tasks, actors].map(({ rows }) => Object.values(rows.summary));
      charts.history = history;
      functions.rows = byActivity(taskRows);
      show(notes, caveats(tasks));
      show(top, tiles(taskRows, actorRows, pending, failures));
      show(waits, pendingItems(pending.rows.slice(0, ITEMS)));
      show(fails, failureItems(failures.rows.slice(0, ITEMS + 1)));
    },
  };
}
