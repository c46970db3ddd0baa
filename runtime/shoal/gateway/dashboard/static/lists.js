// The pages that are one table.

import { el, show } from "./dom.js";
import * as format from "./format.js";
import { logView } from "./log_view.js";
import { card, caveats, empty, nodeName, nodeState } from "./parts.js";
import { href } from "./route.js";
import { cluster, read } from "./server.js";
import { Table } from "./table.js";
import * as tables from "./tables.js";

const FILTER_NAMES = { job_id: "Job", node_id: "Node", actor_id: "Actor", placement_group_id: "Group" };

function chips(page, filters, counts) {
  const { state: chosen = "", ...others } = filters;
  const chip = (state, name, count) => {
    const attributes = { href: href(page, { ...others, state }), "aria-current": state === chosen && "true" };
    return el("a.chip", attributes, name, el("b", {}, format.number(count)));
  };
  const removable = ([field, value]) => {
    const attributes = { href: href(page, { ...filters, [field]: "" }), title: "Remove this filter", "aria-current": "true" };
    return el("a.chip", attributes, FILTER_NAMES[field] ?? "Name", el("b", {}, field === "node_id" ? nodeName(value) : value), "×");
  };
  const states = Object.entries({ ...(chosen && { [chosen]: 0 }), ...counts }).sort();
  return [
    chip("", "All", format.sum(Object.values(counts))),
    states.map(([state, count]) => chip(state, format.stateName(state), count)),
    Object.entries(others).map(removable),
  ];
}

/** `fetch` gives `rows`, and the `counts` of each state, whichever one is chosen. */
function tablePage(page, filters, table, fetch, above) {
  const [notes, choices] = [el("div.notes"), el("span.chips")];
  const bar = el("div.bar", {}, choices, el("span.tools", {}, table.count, table.search));
  return {
    element: el("div.page.filled", {}, notes, above, el("section.card.grows", {}, bar, table.element)),
    async refresh() {
      const answer = await fetch();
      table.rows = answer.rows;
      show(choices, chips(page, filters, answer.counts));
      const shown = format.number(answer.rows.length);
      show(notes, caveats(answer, `Only ${shown} are listed. Choose a state, a function or a job to see others.`));
    },
  };
}

function byState(rows, stateOf, chosen) {
  const counts = {};
  for (const row of rows) counts[stateOf(row)] = (counts[stateOf(row)] ?? 0) + 1;
  return { counts, rows: rows.filter((row) => !chosen || stateOf(row) === chosen) };
}

async function summarized(resource, filters) {
  const [list, summary] = await Promise.all([
    read(resource, filters),
    read(`summary/${resource}`, { ...filters, state: "" }),
  ]);
  const [kinds, counts] = [Object.values(summary.rows.summary), {}];
  for (const [state, count] of kinds.flatMap((kind) => Object.entries(kind.state_counts))) {
    counts[state] = (counts[state] ?? 0) + count;
  }
  return { ...list, counts, kinds };
}

export const nodesPage = (filters) =>
  tablePage("nodes", filters, tables.nodesTable(), () => byState(cluster.nodes, nodeState, filters.state));

export const jobsPage = (filters) =>
  tablePage("jobs", filters, tables.jobsTable(), async () => {
    const jobs = (await read("jobs")).sort((a, b) => !!a.end_time - !!b.end_time || b.start_time - a.start_time);
    return byState(jobs, (job) => job.status, filters.state);
  });

export const actorsPage = (filters) =>
  tablePage("actors", filters, tables.actorsTable(), () => summarized("actors", filters));

/** The groups that libraries make have no names, and are known by what runs in them. */
function withActors(groups, actors) {
  const names = new Map(groups.map((group) => [group.placement_group_id, new Set()]));
  for (const actor of actors) names.get(actor.placement_group_id)?.add(format.actorName(actor) || actor.class_name);
  return groups.map((group) => ({ ...group, actors: [...names.get(group.placement_group_id)].join(", ") }));
}

export const groupsPage = (filters) =>
  tablePage("groups", filters, tables.groupsTable(), async () => {
    const [answer, actors] = await Promise.all([read("placement_groups"), read("actors")]);
    return { ...answer, ...byState(withActors(answer.rows, actors.rows), (group) => group.state, filters.state) };
  });

export function tasksPage(filters) {
  const functions = tables.functionsTable(5);
  async function fetch() {
    const answer = await summarized("tasks", filters);
    functions.rows = tables.byActivity(answer.kinds);
    return answer;
  }
  return tablePage("tasks", filters, tables.tasksTable(), fetch, el("section.card", {}, functions.element));
}

export function logsPage({ node, file }) {
  const alive = cluster.nodes.filter((each) => each.state === "ALIVE");
  node ??= (alive.find((each) => each.is_head_node) ?? alive[0])?.node_id;
  const option = ({ node_id: value, node_name }) =>
    el("option", { value, selected: value === node }, `${node_name} (${value.slice(0, 8)})`);
  const onchange = (event) => (location.hash = href("logs", { node: event.target.value }));
  const files = new Table({
    target: (name) => href("logs", { node, file: name }),
    nothing: "This node has written no logs.",
    columns: [{ title: "File", width: 200, grow: 1, value: String, cell: (name) => el(name === file ? "b" : "span", {}, name) }],
  });
  const bar = el("div.bar", {}, el("select", { "aria-label": "Node", onchange }, alive.map(option)), files.search);
  const log = file && logView(file, { file: { node, filename: file } });
  const shown = log?.element ?? card("Log", empty("Choose a file. Jobs, actors and tasks show their own logs too."));
  return {
    element: el("div.page.logs", {}, el("section.card.grows", {}, bar, files.element), shown),
    async refresh() {
      [files.rows] = await Promise.all([read(`log-files/${encodeURIComponent(node)}`), log?.refresh()]);
    },
  };
}
