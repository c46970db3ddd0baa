// The pages that are one table.

import { el, show } from "./dom.js";
import * as format from "./format.js";
import { logView } from "./log_view.js";
import { card, caveats, empty, nodeName, nodeState } from "./parts.js";
import { changing, here } from "./route.js";
import { cluster, read } from "./server.js";
import { Table } from "./table.js";
import * as tables from "./tables.js";

const FILTER_NAMES = { name: "Name", job_id: "Job", node_id: "Node", actor_id: "Actor", placement_group_id: "Group" };

function chips(filters, counts, field) {
  const { [field]: chosen = "", ...others } = filters;
  const chip = (state, name, count) => {
    const attributes = { ...changing({ [field]: state }), "aria-current": state === chosen && "true" };
    return el("a.chip", attributes, name, el("b", {}, format.number(count)));
  };
  const removable = ([name, value]) => {
    const attributes = { ...changing({ [name]: "" }), title: "Remove this filter", "aria-current": "true" };
    const text = name === "node_id" ? nodeName(value) : format.shortId(value);
    return el("a.chip", attributes, FILTER_NAMES[name] ?? name, el("b", {}, text), "×");
  };
  const states = Object.entries({ ...(chosen && { [chosen]: 0 }), ...counts }).sort();
  return [
    chip("", "All", format.sum(Object.values(counts))),
    states.map(([state, count]) => chip(state, format.stateName(state), count)),
    Object.entries(others).map(removable),
  ];
}

/** `fetch` gives `rows`, and the `counts` of each value of `field`, whichever one is chosen. */
function tablePage(filters, table, fetch, { above, field = "state" } = {}) {
  const [notes, choices] = [el("div.notes"), el("span.chips")];
  const bar = el("div.bar", {}, choices, el("span.tools", {}, table.count, table.search));
  return {
    element: el("div.page.filled", {}, notes, above, el("section.card.grows", {}, bar, table.element)),
    async refresh() {
      const asked = table.choices;
      const answer = await fetch(asked);
      if (JSON.stringify(asked) !== JSON.stringify(table.choices)) return; // another is on its way
      table.fill(answer.rows, answer.truncated, asked);
      show(choices, chips(filters, answer.counts, field));
      show(notes, caveats({ missing: answer.missing }));
    },
  };
}

function byState(rows, stateOf, chosen) {
  const counts = {};
  for (const row of rows) counts[stateOf(row)] = (counts[stateOf(row)] ?? 0) + 1;
  return { counts, rows: rows.filter((row) => !chosen || stateOf(row) === chosen) };
}

async function summarized(resource, filters, choices) {
  const [list, summary] = await Promise.all([
    read(resource, { ...filters, ...choices }),
    read(`summary/${resource}`, { ...filters, state: "" }),
  ]);
  const [kinds, counts] = [Object.values(summary.rows.summary), {}];
  for (const [state, count] of kinds.flatMap((kind) => Object.entries(kind.state_counts))) {
    counts[state] = (counts[state] ?? 0) + count;
  }
  return { ...list, counts, kinds };
}

export const nodesPage = (filters) =>
  tablePage(filters, tables.nodesTable(), () => byState(cluster.nodes, nodeState, filters.state));

export const jobsPage = (filters) =>
  tablePage(filters, tables.jobsTable(), async () => {
    const jobs = (await read("jobs")).sort((a, b) => !!a.end_time - !!b.end_time || b.start_time - a.start_time);
    return byState(jobs, (job) => job.status, filters.state);
  });

export const actorsPage = (filters) =>
  tablePage(filters, tables.actorsTable(), (choices) => summarized("actors", filters, choices));

export const groupsPage = (filters) =>
  tablePage(filters, tables.groupsTable(), async () => {
    const answer = await read("placement_groups");
    return { ...answer, ...byState(answer.rows, (group) => group.state, filters.state) };
  });

export function eventsPage(filters) {
  async function fetch() {
    const answer = await read("cluster_events", { ...filters, severity: "" });
    return { ...answer, ...byState(answer.rows, (event) => event.severity, filters.severity) };
  }
  return tablePage(filters, tables.eventsTable(), fetch, { field: "severity" });
}

export function tasksPage(filters) {
  const [functions, table] = [tables.functionsTable(5), tables.tasksTable()];
  async function fetch(choices) {
    const answer = await summarized("tasks", filters, choices);
    const counted = filters.state ? answer.counts[filters.state] : format.sum(Object.values(answer.counts));
    functions.rows = tables.byActivity(answer.kinds);
    table.nothing = counted ? "These tasks are counted, but no longer remembered." : "There are no such tasks.";
    return answer;
  }
  return tablePage(filters, table, fetch, { above: el("section.card", {}, functions.element) });
}

export function logsPage({ node, file }) {
  const isGone = (each) => each?.state === "DEAD";
  const offered = [...cluster.nodes].sort((a, b) => isGone(a) - isGone(b));
  node ??= (offered.find((each) => each.is_head_node) ?? offered[0])?.node_id;
  const label = (each) => `${each.node_name} (${each.node_id.slice(0, 8)}${isGone(each) ? ", gone" : ""})`;
  const option = (each) => el("option", { value: each.node_id, selected: each.node_id === node }, label(each));
  const onchange = (event) => (location.hash = here({ node: event.target.value, file: "" }));
  const files = new Table({
    target: (name) => here({ node, file: name }),
    columns: [{ title: "File", width: 200, grow: 1, value: String, cell: (name) => el(name === file ? "b" : "span", {}, name) }],
  });
  const bar = el("div.bar", {}, el("select", { "aria-label": "Node", onchange }, offered.map(option)), files.search);
  const log = file && logView(file, { file: { node, filename: file } }, "lines");
  const shown = log ? log.element : card("Log", empty("Choose a file. Jobs, actors and tasks show their own logs too."));
  async function list() {
    files.nothing = isGone(cluster.byId.get(node)) ? "This node is gone, and none of its lines are kept." : "This node has written no logs.";
    files.rows = await read(`log-files/${encodeURIComponent(node)}`);
  }
  return {
    element: el(`div.page.logs${log ? ".reading" : ""}`, {}, el("section.card.grows", {}, bar, files.element), shown),
    refresh: () => Promise.all([list(), log && log.refresh()]),
  };
}
