// Where a job's time went. It is read when the page opens, and when asked.

import { el, show } from "./dom.js";
import * as format from "./format.js";
import { card, caveats, empty, link, loading } from "./parts.js";
import { href } from "./route.js";
import { read } from "./server.js";
import { percent, seconds, timeline } from "./timeline.js";

const PHASES = {
  arguments: "Waiting for arguments",
  resources: "Waiting for resources",
  actor: "Waiting for its actor",
  fetching: "Fetching arguments",
  running: "Running",
  cut_off: "Cut off",
  driver: "In the driver",
};
const MOST_NAMES = 20;

const total = (split) => format.sum(Object.values(split));
const present = (split) => Object.keys(PHASES).filter((phase) => split[phase] > 0);
const swatch = (phase) => el(`i.swatch.${phase}`);

function bar(split) {
  const part = (phase) => el(`i.${phase}`, { title: `${PHASES[phase]}: ${seconds(split[phase])}`, style: { width: percent(split[phase] / total(split)) } });
  return el("div.split", {}, present(split).map(part));
}

function overall(split) {
  const key = (phase) => el("span", {}, swatch(phase), `${PHASES[phase]} `, el("b", {}, seconds(split[phase])), ` ${format.percent((100 * split[phase]) / total(split))}`);
  return el("div.overall", {}, bar(split), el("div.legend", {}, present(split).map(key)));
}

const table = (head, rows) =>
  el("div.scrolls", {}, el("table", {}, el("tr", {}, head.map((name) => el("th", {}, name))), rows.map((cells) => el("tr", {}, cells.map((cell) => el("td", {}, cell))))));

function criticalPath({ critical_path: path, duration_s }) {
  const place = ({ start_s, duration_s: took, phase }) =>
    el("div.split", {}, el(`i.${phase}`, { style: { marginLeft: percent(start_s / duration_s), width: percent(took / duration_s) } }));
  const rows = path.steps
    .filter((step) => step.duration_s >= duration_s / 200)
    .map((step) => [link("tasks", step.task_id, step.name) || "Driver", place(step), [swatch(step.phase), PHASES[step.phase]], seconds(step.start_s), seconds(step.duration_s)]);
  const more = path.more_steps + path.steps.length - rows.length;
  const rest = more > 0 && el("span.quiet", {}, `${format.number(more)} shorter steps are not listed`);
  return card("Critical path", [overall(path.seconds), rows.length > 0 && table(["Task", "", "Doing", "At", "For"], rows)], rest);
}

function byName({ seconds: split, by_name }) {
  const phases = present(split);
  const row = (each) => [each.name, bar(each.seconds), format.number(each.attempts), ...phases.map((phase) => seconds(each.seconds[phase]))];
  const more = by_name.length > MOST_NAMES && el("span.quiet", {}, `The ${MOST_NAMES} that took longest`);
  const rows = by_name.slice(0, MOST_NAMES).map(row);
  return card("Summed over all attempts", [overall(split), table(["Name", "", "Attempts", ...phases.map((phase) => PHASES[phase])], rows)], more);
}

// The job that this tab has read last. Another window of it needs no new reading.
let shown;

export function timePage({ job = "", start, end }) {
  const body = el("div.stack", {}, loading());
  const about = el("span.quiet");
  const input = el("input", { type: "search", value: job, placeholder: "Job or submission id", "aria-label": "Job" });

  function draw(report) {
    const zoom = (from, to) => (location.hash = href("time", { job: report.job, start: from, end: to }));
    const aside = start || end ? el("a", { href: href("time", { job: report.job }) }, "Whole job") : el("span.quiet", {}, "Drag to zoom");
    shown = report.job;
    show(about, "Job ", link("jobs", report.job, report.job), `: ${seconds(report.duration_s)}, ${format.number(report.attempts)} attempts of tasks`);
    if (!report.attempts) return empty("This job has no tasks on record.");
    return [criticalPath(report), card("Timeline", report.nodes.length ? timeline(report, zoom) : empty("Nothing ran then."), aside), byName(report)];
  }

  async function load(zooming) {
    const failed = (error) => [el("p.note", { role: "alert" }, error.message)];
    const parts = await read("use/time", { job, start, end, zooming }).then((answer) => [caveats(answer), draw(answer.value)], failed);
    body.replaceChildren(); // kept nodes would have the listeners of the last window
    show(body, parts);
  }

  input.addEventListener("keydown", ({ key }) => key === "Enter" && (location.hash = href("time", { job: input.value.trim() })));
  load(job === shown && Boolean(start || end));
  const tools = el("div.chips", {}, input, el("button", { onclick: () => load(false) }, "Read again"), about);
  return { element: el("div.page.use", {}, tools, body), refresh() {} };
}
