// What running code is doing: causes of waiting, stacks and profiles. Each is read once, when asked.

import { el, show } from "./dom.js";
import { flameGraph } from "./flame_graph.js";
import * as format from "./format.js";
import { card, caveats, empty, link, loading, mono, nodeLink } from "./parts.js";
import { href } from "./route.js";
import { read, request } from "./server.js";

const KINDS = { nodes: "node", jobs: "job", actors: "actor", tasks: "task" };
const ACTIVE = ["ALIVE", "DRAINING", "RUNNING", "SUBMITTED_TO_WORKER", "PENDING_CREATION", "RESTARTING"];
const SECONDS = ["1", "5", "15", "60"];

const plural = (count, noun, ending = "s") => `${format.number(count)} ${noun}${count === 1 ? "" : ending}`;
const toStacks = (target) => el("a", { href: href("debug", { show: "stacks", target }) }, "Stack");

function codeLine({ file, line, function: name, code, origin = "user" }) {
  const where = line ? `${file}:${line} in ${name}` : `${name} ${file}`;
  return el(`div.frame.mono.${origin}`, {}, el("span.quiet", {}, where), code && el("code", {}, code));
}

function causes(rows) {
  const step = (each) => el("li", {}, el("p", {}, each.text, " ", each.id && each.pid && toStacks(each.id)), each.file && codeLine(each));
  const item = ({ kind, name, held_up, steps, advice }) =>
    el(
      "article",
      {},
      el(
        "div.heading",
        {},
        el(`span.badge.${kind === "deadlock" ? "bad" : "waits"}`, {}, kind),
        el("b", {}, name),
        el("span.quiet", {}, held_up > 0 && `holds up at least ${format.number(held_up)} more`),
      ),
      el("ol", {}, steps.map(step)),
      kind === "deadlock" && el("p.quiet", {}, advice),
    );
  const none = empty("There is no deadlock, and no task stands out as slow.");
  return card("What is at the root of the waiting", el("div.items", {}, rows.length ? rows.map(item) : none));
}

function threads(process) {
  const alike = Map.groupBy(process.threads, ({ task_name, frames }) => JSON.stringify([task_name, frames]));
  return [...alike.values()].map(([first, ...others]) =>
    el(
      "article",
      {},
      el(
        "div.heading",
        {},
        el("b", {}, first.is_coroutine && "Coroutine ", first.name),
        others.length > 0 && el("span.tag", {}, `× ${format.number(others.length + 1)}`),
        el(`span.${first.holds_gil ? "bad" : ""}`, {}, first.summary),
        el("span.quiet", {}, link("tasks", first.task_id, "Task")),
      ),
      first.frames.map(codeLine),
    ),
  );
}

function stacks(processes) {
  const busy = processes.filter((each) => each.threads.length || each.note);
  const idle = processes.length - busy.length;
  const one = (each) =>
    card(
      each.actor_id ? link("actors", each.actor_id, each.title) : each.title,
      el("div.items", {}, each.note && el("article.waits", {}, each.note), threads(each)),
      el("span.quiet", {}, `pid ${each.pid} on `, nodeLink(each.node_id)),
    );
  return [busy.map(one), (idle > 0 || !busy.length) && empty(`${plural(idle, "idle process", "es")}.`)];
}

function profile({ root, hottest, processes, duration_s, notes }) {
  const title = `${plural(root.samples, "sample")} of ${plural(processes, "process", "es")} in ${duration_s} s`;
  const hot = ({ line, samples }) => el("article.hot", {}, el("b", {}, `${((100 * samples) / root.samples).toFixed(1)}%`), codeLine(line));
  return [
    notes.map((note) => el("p.note", {}, note)),
    card(title, root.samples ? flameGraph(root) : empty("None of the program's code ran.")),
    hottest.length > 0 && card("Where most time went", el("div.items", {}, hottest.map(hot))),
  ];
}

function held(rows) {
  const item = (each) =>
    el(
      "article",
      {},
      el("div.heading", {}, el("b", {}, link("tasks", each.task_id, each.name) || each.name), el("span.quiet", {}, format.time(each.stopped_at_ms))),
      each.error && el("p.mono.bad", {}, each.error),
      codeLine(each),
      el("p", {}, "Attach with ", mono(`shoal debug ${each.id}`)),
    );
  return card("Held for a debugger", el("div.items", {}, rows.length ? rows.map(item) : empty("Nothing is held.")));
}

async function takeProfile(query) {
  const given = Object.entries(query).filter(([, value]) => value);
  return (await request(`debug/profile?${new URLSearchParams(given)}`, "POST")).json();
}

const VIEWS = new Map([
  ["causes", { name: "Explain", ask: ({ target }) => read("debug/causes", { target }), draw: causes }],
  ["stacks", { name: "Stacks", ask: ({ target, kind }) => read("debug/stacks", { target, kind }), draw: stacks }],
  ["profile", { name: "Profile", ask: takeProfile, draw: profile }],
  ["held", { name: "Breakpoints", ask: () => read("debug/held"), draw: held }],
]);

export function debugPage({ show: wanted, target = "", kind, seconds = "5", cpu }) {
  const shown = VIEWS.has(wanted) ? wanted : "causes";
  const body = el("div.stack");
  const input = el("input", { type: "search", value: target, placeholder: "Task, actor, node or job", "aria-label": "Target" });
  const length = el("select", { "aria-label": "Duration" }, SECONDS.map((each) => el("option", { value: each, selected: each === seconds }, `${each} s`)));
  const onCpu = el("input", { type: "checkbox", checked: Boolean(cpu) });
  let round = 0;

  async function load() {
    const [mine, { ask, draw }] = [++round, VIEWS.get(shown)];
    show(body, shown === "profile" ? empty(`Sampling for ${seconds} s.`) : loading());
    const parts = await ask({ target, kind, seconds, cpu }).then(
      (answer) => [caveats(answer), draw(answer.value)],
      (error) => el("p.note", { role: "alert" }, error.message),
    );
    if (mine === round) show(body, parts);
  }

  function go(view) {
    const text = input.value.trim();
    const sampling = view === "profile" && { seconds: length.value, cpu: onCpu.checked && "1" };
    const next = href("debug", { show: view, target: text, kind: text === target && kind, ...sampling });
    if (next === location.hash) load();
    else location.hash = next;
  }

  const button = ([view, { name }]) => el("button.chip", { "aria-current": view === shown && "true", onclick: () => go(view) }, name);
  input.addEventListener("keydown", ({ key }) => key === "Enter" && go(shown === "profile" ? shown : "stacks"));
  const tools = el("div.chips", {}, input, [...VIEWS].map(button), el("span.tools.quiet", {}, "Profile for", length, el("label", {}, onCpu, " CPU only")));
  load();
  return { element: el("div.page.debug", {}, tools, body), refresh() {} };
}

/** Links for the details of something that runs or waits. */
export function debugActions(resource, target, state) {
  const kind = KINDS[resource];
  const to = (view, name) => el("a.button", { href: href("debug", { show: view, target, kind }) }, name);
  const isActive = kind && ACTIVE.includes(state);
  const waits = (isActive || state.startsWith("PENDING")) && ["task", "actor"].includes(kind);
  return [waits && to("causes", "Explain"), isActive && [to("stacks", "Stack"), to("profile", "Profile")], kind === "job" && el("a.button", { href: href("time", { job: target }) }, "Time")];
}
