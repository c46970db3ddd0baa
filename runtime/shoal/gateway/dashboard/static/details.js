// The panel beside a page, with all that is known of one thing.

import { usageCharts } from "./chart.js";
import { debugActions } from "./debug.js";
import { el, show } from "./dom.js";
import * as format from "./format.js";
import { logView } from "./log_view.js";
import { badge, booked, card, elapsed, empty, facts, link, loading, meter, mono, nodeLink, nodeState } from "./parts.js";
import { changing, chosen, href, opening } from "./route.js";
import { cluster, read, request } from "./server.js";
import { taskDuration } from "./tables.js";

const text = (title, content) => content && card(title, el("pre", {}, content));
const pairs = (title, entries) => entries.length > 0 && card(title, facts(entries));
const goTo = (page, filters, name) => el("a.button", { href: href(page, filters) }, name);
const environment = (env) => text("Runtime environment", Object.keys(env).length > 0 && JSON.stringify(env, null, 2));
const streams = (query) => ({ stdout: { ...query, suffix: "out" }, stderr: { ...query, suffix: "err" } });
const selector = (labels) => Object.entries(labels ?? {}).map((pair) => pair.join(" = ")).join(", ");
const ask = (resource, id) => read(`${resource}/${encodeURIComponent(id)}`);

// Each gives a `name`, a `state`, `actions`, a `body`, and maybe `logs` and a `history`.

async function node(id) {
  const row = cluster.byId.get(id);
  if (!row) return null;
  const { sample, resources_total: total } = row;
  const booking = (name) => {
    const words = [booked(row, name), total[name]].map((value) => format.amount(name, value));
    return [name, meter(booked(row, name), total[name], words.join(" / "))];
  };
  const gpu = (each, index) => {
    const memory = format.bytesOf(each.memory_used_bytes, each.memory_bytes);
    const use = each.memory_bytes ? meter(each.percent, 100, `${format.percent(each.percent)}, ${memory}`) : "Not reported";
    return [`#${index} ${each.model}`, use];
  };
  return {
    name: row.node_name,
    state: nodeState(row),
    history: await read(`history/${id}`),
    actions: [
      ["Tasks", "Actors", "Events"].map((page) => goTo(page.toLowerCase(), { node_id: id }, page)),
      goTo("logs", { node: id }, "Logs"),
    ],
    body: [
      text("Why it is gone", row.state_message),
      pairs("Node", [
        ["Id", mono(id)],
        ["Address", row.node_ip],
        ["Started", format.time(row.start_time_ms)],
        ["Ended", format.time(row.end_time_ms)],
        ["Objects", sample && `${format.number(sample.store.objects)}, with ${format.bytes(sample.store.on_disk_bytes)} spilled`],
        ["Transfers", sample && `${format.bytes(sample.store.sent_bytes)} sent, ${format.bytes(sample.store.received_bytes)} received`],
      ]),
      pairs("GPUs", sample?.gpus.map(gpu) ?? []),
      pairs("Booked", Object.keys(total).filter((name) => !name.startsWith("node:")).map(booking)),
      pairs("Labels", Object.entries(row.labels)),
    ],
  };
}

async function job(id) {
  const row = await ask("jobs", id);
  const { submission_id, job_id } = row;
  async function stop({ target }) {
    if (!confirm(`Stop the job ${submission_id}?`)) return;
    target.textContent = "Stopping";
    await request(`jobs/${encodeURIComponent(submission_id)}/stop`, "POST").catch((error) => alert(error.message));
  }
  return {
    name: submission_id ?? job_id,
    state: row.status,
    logs: submission_id && { output: { submission_id } },
    actions: [
      job_id && [goTo("tasks", { job_id }, "Tasks"), goTo("actors", { job_id }, "Actors")],
      submission_id && !row.end_time && el("button.bad", { onclick: stop }, "Stop job"),
    ],
    body: [
      pairs("Job", [
        ["Entrypoint", mono(row.entrypoint)],
        ["Driver", row.driver_info && [mono(job_id), `, pid ${row.driver_info.pid}`]],
        ["Node", nodeLink(row.driver_node_id)],
        ["Submitted", submission_id && format.time(row.start_time)],
        ["Started", format.time(row.running_since)],
        ["Duration", format.duration(elapsed(row.running_since, row.end_time))],
        ["Exit code", row.driver_exit_code],
        ...Object.entries(row.metadata),
      ]),
      row.status !== "RUNNING" && text("Message", row.message),
      environment(row.runtime_env),
    ],
  };
}

async function actor(id) {
  const { rows: [row], explanation } = await ask("actors", id);
  return row && {
    name: [row.class_name, format.actorName(row)].filter(Boolean).join(" "),
    state: row.state,
    logs: row.node_id && streams({ actor_id: id }),
    actions: [goTo("tasks", { actor_id: id }, "Calls")],
    body: [
      text("Why it waits", explanation),
      text("Why it ended", row.death_cause?.actor_died_error_context.error_message),
      pairs("Actor", [
        ["Id", mono(id)],
        ["Job", link("jobs", row.job_id)],
        ["Namespace", row.name && row.ray_namespace],
        ["Lifetime", row.is_detached && "Detached"],
        ["Node", nodeLink(row.node_id)],
        ["Pid", row.pid || null],
        ["Resources", format.resources(row.required_resources)],
        ["Label selector", selector(row.label_selector)],
        ["Group", link("placement_groups", row.placement_group_id)],
        ["Restarts", row.num_restarts],
        ["Created", format.time(row.start_time_ms)],
        ["Ended", format.time(row.end_time_ms)],
      ]),
      environment(JSON.parse(row.serialized_runtime_env)),
    ],
  };
}

async function task(id) {
  const { rows, explanation, origin } = await ask("tasks", id);
  const row = rows.find((each) => String(each.attempt_number + 1) === chosen("attempt")) ?? rows[0];
  const attempt = (each) => {
    const attributes = { ...changing({ attempt: each.attempt_number + 1 }), "aria-current": each === row && "true" };
    return el("a.chip", attributes, `Attempt ${each.attempt_number + 1}`, el(`b.${format.tone(each.state)}`, {}, format.stateName(each.state)));
  };
  const index = rows.indexOf(row);
  const near = rows.filter((_, other) => Math.abs(other - index) < 4 || other === 0 || other === rows.length - 1);
  const cause = origin && !index && [
    el("p.says", {}, "An argument could not be computed, since ", link("tasks", origin.task_id, origin.name), " failed."),
    origin.error_message && el("pre", {}, origin.error_message),
  ];
  return row && {
    name: row.name,
    state: row.state,
    logs: row.worker_id && streams({ task_id: id, attempt: row.attempt_number }),
    body: [
      el("div.chips", { hidden: rows.length < 2 }, near.reverse().map(attempt)),
      !index && text("Why it waits", explanation),
      cause ? card("Error", cause) : text("Error", row.error_message),
      pairs("Task", [
        ["Id", mono(id)],
        ["Job", link("jobs", row.job_id)],
        ["Actor", link("actors", row.actor_id)],
        ["Started by", link("tasks", row.parent_task_id)],
        ["Node", nodeLink(row.node_id)],
        ["Pid", row.worker_pid],
        ["Resources", format.resources(row.required_resources)],
        ["Label selector", selector(row.label_selector)],
        ["Group", link("placement_groups", row.placement_group_id)],
        ["Submitted", format.time(row.creation_time_ms)],
        ["Started", format.time(row.start_time_ms)],
        ["Duration", format.duration(taskDuration(row))],
      ]),
      environment(JSON.parse(row.runtime_env_info.serialized_runtime_env)),
    ],
  };
}

async function group(id) {
  const { rows: [row], explanation } = await ask("placement_groups", id);
  const bundle = (each, index) => [index, [format.resources(each.unit_resources), each.node_id && [" on ", nodeLink(each.node_id)]]];
  return row && {
    name: row.name || "Placement group",
    state: row.state,
    actions: [goTo("tasks", { placement_group_id: id }, "Tasks"), goTo("actors", { placement_group_id: id }, "Actors")],
    body: [
      text("Why it waits", explanation),
      pairs("Group", [
        ["Id", mono(id)],
        ["Job", link("jobs", row.creator_job_id)],
        ["Strategy", row.strategy],
        ["Lifetime", row.is_detached && "Detached"],
      ]),
      pairs("Bundles", row.bundles.map(bundle)),
    ],
  };
}

async function event(id) {
  const { rows: [row] } = await ask("cluster_events", id);
  return row && {
    name: format.stateName(row.kind),
    state: row.severity,
    body: [
      text("What happened", row.message),
      pairs("Event", [
        ["Number", id],
        ["Time", format.time(row.time_ms)],
        ["Node", nodeLink(row.node_id)],
        ["Job", link("jobs", row.job_id)],
        ["Actor", link("actors", row.actor_id)],
      ]),
      text("Details", Object.keys(row.custom_fields ?? {}).length > 0 && JSON.stringify(row.custom_fields, null, 2)),
    ],
  };
}

const KINDS = new Map(
  Object.entries({ nodes: node, jobs: job, actors: actor, tasks: task, placement_groups: group, cluster_events: event }),
);

export function details(open) {
  const [resource, ...rest] = open.split("/");
  const [title, actions, body, output] = [el("h1"), el("div.actions"), el("div.stack", {}, loading()), el("div.stack")];
  const close = el("a.button", { ...changing(opening()), title: "Close (Esc)", "aria-label": "Close" }, "×");
  const charts = usageCharts();
  let log, logKey;
  return {
    element: el("div.page", {}, el("div.title", {}, title, actions, close), charts.element, body, output),
    async refresh() {
      const found = await KINDS.get(resource)?.(rest.join("/"));
      if (!found) return show(body, empty("The cluster no longer remembers this."));
      show(title, el("span", {}, found.name), badge(found.state));
      show(actions, debugActions(resource, rest.join("/"), found.state), found.actions);
      show(body, found.body);
      if (found.history) charts.history = found.history;
      if (found.logs && logKey !== JSON.stringify(found.logs)) {
        logKey = JSON.stringify(found.logs);
        log = logView(resource === "tasks" ? "Log of its worker" : "Log", found.logs);
        output.replaceChildren(log.element);
      }
      await log?.refresh();
    },
  };
}
