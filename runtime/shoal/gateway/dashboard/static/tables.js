// The columns of each kind of table.

import { sparkline } from "./chart.js";
import { el } from "./dom.js";
import * as format from "./format.js";
import { badge, booked, elapsed, link, meter, mono, nodeLink, nodeName, nodeState } from "./parts.js";
import { here, href, route } from "./route.js";
import { hasGpus } from "./server.js";
import { Table } from "./table.js";

const column = (title, width, value, more) => ({ title, width, value, ...more });
const wide = (title, width, value, more) => column(title, width, value, { grow: 1, ...more });
const numeric = (title, width, value, text = format.number) =>
  column(title, width, value, { numeric: true, cell: (_, number) => (number == null ? "" : text(number)) });
const state = (read, width = 110) =>
  column("State", width, (row) => format.stateName(read(row)), { cell: (row) => badge(read(row)) });
const identifier = (title, read) => column(title, 140, (row) => format.shortId(read(row)), { cell: (_, id) => mono(id) });
const job = (read) => column("Job", 86, read, { cell: (_, id) => link("jobs", id) });
const node = (read) => column("Node", 120, (row) => nodeName(read(row)), { cell: (row) => nodeLink(read(row)) });
const when = (title, read) => numeric(title, 124, (row) => read(row) || null, format.time);
const took = (title, read) => numeric(title, 100, read, format.duration);

/** `read` gives what is used and what there is, or nothing. */
function share(title, width, read, text, warns) {
  const value = (row) => (read(row)?.[1] ? read(row)[0] / read(row)[1] : null);
  const cell = (row, part) => part != null && meter(...read(row), text(...read(row)), warns);
  return column(title, width, value, { cell, grow: 0.5 });
}

function gpuBars({ sample }) {
  const bar = (gpu) => {
    const use = `${format.percent(gpu.percent)}, ${format.bytesOf(gpu.memory_used_bytes, gpu.memory_bytes)}`;
    const title = `GPU ${gpu.id} ${gpu.model}: ${gpu.memory_bytes ? use : "its use is not reported"}`;
    return el("span", { title }, el("i", { style: { height: `${gpu.percent}%` } }));
  };
  return el("span.gpus", {}, sample?.gpus.map(bar));
}

const outOf = (used, total) => `${format.number(used)} / ${format.number(total)}`;
const bookings = (name) => (row) => row.state === "ALIVE" && [booked(row, name), row.resources_total[name]];

const GPU_COLUMNS = [
  share("GPUs booked", 110, bookings("GPU"), outOf),
  column("GPU use", 100, (row) => format.sum(row.sample?.gpus ?? [], (gpu) => gpu.percent), { cell: gpuBars }),
];

export const nodesTable = (maxRows, name) =>
  new Table({
    resource: "nodes",
    id: (row) => row.node_id,
    nothing: "There are no such nodes.",
    maxRows,
    name,
    columns: [
      wide("Node", 140, (row) => row.node_name, {
        cell: (row, name) => [name, row.is_head_node && el("span.tag", {}, "head")],
      }),
      state(nodeState, 92),
      column("Address", 110, (row) => row.node_ip),
      column("CPU use", 140, (row) => row.sample?.cpu_percent, {
        cell: (row, use) => use != null && [sparkline(row.recent_cpu), format.percent(use)],
      }),
      share("CPUs booked", 124, bookings("CPU"), outOf),
      share("Memory", 160, ({ sample: s }) => s && [s.memory_used_bytes, s.memory_bytes], format.bytesOf, true),
      ...(hasGpus() ? GPU_COLUMNS : []),
      share("Object store", 160, ({ sample: s }) => s && [s.store.used_bytes, s.store.capacity_bytes], format.bytesOf),
      numeric("Workers", 76, (row) => row.sample?.workers),
      took("Up", (row) => elapsed(row.start_time_ms, row.end_time_ms)),
    ],
  });

export const jobId = (row) => row.submission_id ?? row.job_id;

export const jobsTable = () =>
  new Table({
    resource: "jobs",
    id: jobId,
    nothing: "There are no such jobs.",
    columns: [
      wide("Job", 200, jobId, { cell: (row, id) => [id, !row.submission_id && el("span.tag", {}, "driver")] }),
      state((row) => row.status),
      wide("Entrypoint", 240, (row) => row.entrypoint, { grow: 2, cell: (_, text) => mono(text) }),
      node((row) => row.driver_node_id),
      when("Submitted", (row) => row.start_time),
      when("Started", (row) => row.running_since),
      took("Duration", (row) => elapsed(row.running_since, row.end_time)),
      wide("Message", 200, (row) => row.message?.split("\n")[0], { grow: 2 }),
    ],
  });

export const actorsTable = () =>
  new Table({
    resource: "actors",
    id: (row) => row.actor_id,
    nothing: "There are no such actors.",
    columns: [
      wide("Class", 220, (row) => row.class_name, { grow: 3 }),
      wide("Name", 130, format.actorName, { grow: 2 }),
      state((row) => row.state, 160),
      identifier("Id", (row) => row.actor_id),
      job((row) => row.job_id),
      node((row) => row.node_id),
      numeric("Pid", 72, (row) => row.pid || null, String),
      wide("Resources", 110, (row) => format.resources(row.required_resources)),
      numeric("Restarts", 80, (row) => row.num_restarts),
      took("Age", (row) => elapsed(row.start_time_ms, row.end_time_ms)),
      wide("Why it ended", 130, (row) => row.error, { grow: 2 }),
    ],
  });

export const groupsTable = () =>
  new Table({
    resource: "placement_groups",
    id: (row) => row.placement_group_id,
    nothing: "There are no such placement groups.",
    columns: [
      wide("Group", 180, (row) => row.name || format.shortId(row.placement_group_id)),
      state((row) => row.state, 130),
      wide("Actors", 180, (row) => row.actors),
      column("Strategy", 130, (row) => row.strategy),
      wide("Bundles", 240, (row) => format.bundles(row.bundles.map((each) => each.unit_resources)), { grow: 2 }),
      share("Placed", 130, ({ bundles }) => [bundles.filter((each) => each.node_id).length, bundles.length], outOf),
      job((row) => row.creator_job_id),
      when("Created", (row) => row.stats.creation_request_received_ns / 1e6),
    ],
  });

export const taskDuration = (row) =>
  row.end_time_ms || row.state === "RUNNING" ? elapsed(row.start_time_ms, row.end_time_ms) : null;

export const tasksTable = () =>
  new Table({
    resource: "tasks",
    id: (row) => row.task_id,
    more: (row) => ({ attempt: row.attempt_number + 1 }),
    remote: true,
    columns: [
      wide("Task", 280, (row) => row.name, { grow: 3 }),
      state((row) => row.state, 160),
      identifier("Id", (row) => row.task_id),
      numeric("Attempt", 76, (row) => row.attempt_number + 1),
      job((row) => row.job_id),
      node((row) => row.node_id),
      column("Resources", 120, (row) => format.resources(row.required_resources)),
      when("Submitted", (row) => row.creation_time_ms),
      took("Duration", taskDuration),
      wide("Error", 200, (row) => row.error, { grow: 2 }),
    ],
  });

export const eventsTable = () =>
  new Table({
    resource: "cluster_events",
    id: (row) => row.event_id,
    nothing: "There are no such events.",
    columns: [
      column("Event", 160, (row) => format.stateName(row.kind)),
      column("Severity", 90, (row) => row.severity, { cell: (_, severity) => badge(severity) }),
      when("Time", (row) => row.time_ms),
      wide("Message", 400, (row) => row.message),
      node((row) => row.node_id),
      job((row) => row.job_id),
    ],
  });

const TASK_TONES = { good: "Finished", bad: "Failed", busy: "Running", waits: "Waiting" };

export const countOf = (counts, tone) =>
  format.sum(Object.entries(counts), ([name, count]) => (format.tone(name) === tone ? count : 0));

function progress({ state_counts: counts }) {
  const part = (tone) => countOf(counts, tone) > 0 && el(`i.${tone}`, { style: { flexGrow: countOf(counts, tone) } });
  return el("span.progress", {}, Object.keys(TASK_TONES).map(part));
}

/** Those with unfinished tasks first, and then the most called. */
export function byActivity(functions) {
  const active = ({ state_counts: counts }) => countOf(counts, "busy") + countOf(counts, "waits") > 0;
  const calls = (row) => format.sum(Object.values(row.state_counts));
  return functions.sort((a, b) => active(b) - active(a) || calls(b) - calls(a));
}

export const functionsTable = (maxRows) =>
  new Table({
    name: "functions",
    // A state or a text that was chosen before might leave none of the tasks that the row counts.
    target: ({ func_or_class_name: name }) =>
      route().page === "tasks" ? here({ name, state: "", q: "" }) : href("tasks", { name }),
    nothing: "No task has been submitted yet.",
    maxRows,
    columns: [
      wide("Function", 140, (row) => row.func_or_class_name, { grow: 3 }),
      wide("Progress", 90, (row) => countOf(row.state_counts, "good"), { cell: progress }),
      ...Object.entries(TASK_TONES).map(([tone, title]) =>
        numeric(title, 72, (row) => countOf(row.state_counts, tone) || null),
      ),
    ],
  });
