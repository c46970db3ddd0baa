// Showing what the address bar names, and keeping it up to date.

import { debugPage } from "./debug.js";
import { details } from "./details.js";
import { el, show } from "./dom.js";
import * as lists from "./lists.js";
import { memoryPage } from "./memory.js";
import { overviewPage } from "./overview.js";
import { chosen, here, href, opening, route, tellFollowers } from "./route.js";
import { cluster, hasGpus, refreshCluster, request } from "./server.js";
import { timePage } from "./time.js";
import { failuresPage, pendingPage } from "./troubles.js";

const PAGES = new Map([
  ["overview", overviewPage],
  ["nodes", lists.nodesPage],
  ["jobs", lists.jobsPage],
  ["actors", lists.actorsPage],
  ["tasks", lists.tasksPage],
  ["groups", lists.groupsPage],
  ["pending", pendingPage],
  ["failures", failuresPage],
  ["events", lists.eventsPage],
  ["logs", lists.logsPage],
  ["time", timePage],
  ["memory", memoryPage],
  ["debug", debugPage],
]);
const PAUSE_MS = 2000;
// Answers cost the running programs time, so a slow one is asked for less often.
const PAUSE_PER_WORK = 10;
const LONGEST_PAUSE_MS = 30_000;
const TYPING_MS = 250;
const SLOW_MS = 3000;

const byId = (id) => document.getElementById(id);
const titled = (name) => name[0].toUpperCase() + name.slice(1);
const views = { page: {}, details: {} };
let timer;
let round = 0;
let paused = false;
let contact = "Connecting";

function mount(slot, key, make) {
  if (views[slot].key === key) return;
  views[slot] = { key, view: make() };
  byId(slot).replaceChildren(views[slot].view?.element ?? "");
  byId(slot).hidden = !views[slot].view;
}

function navigate() {
  const { page: wanted, filters, open } = route();
  const page = PAGES.has(wanted) ? wanted : "overview";
  const tab = (name) => el("a", { href: href(name), "aria-current": name === page && "page" }, titled(name));
  show(byId("pages"), [...PAGES.keys()].map(tab));
  const title = `${titled(page)} · Shoal`;
  if (document.title !== title) byId("pages").querySelector("[aria-current]").scrollIntoView({ block: "nearest" });
  document.title = title;
  mount("page", `${href(page, filters)} ${hasGpus()}`, () => PAGES.get(page)(filters));
  mount("details", open && `${open} ${chosen("attempt")}`, () => (open ? details(open) : null));
  tellFollowers();
}

/** An update would take a selection away. Logs only grow, and keep theirs. */
function holdsSelection() {
  const { isCollapsed, anchorNode } = getSelection();
  const holds = (element) => element.contains(anchorNode);
  return !isCollapsed && holds(byId("workspace")) && ![...document.querySelectorAll(".log")].some(holds);
}

function showStatus() {
  const status = paused ? "Paused" : contact === "Live" && holdsSelection() ? "Held" : contact;
  byId("pause").textContent = byId("pause").dataset.status = status;
  byId("pause").title = status === "Held" ? "Updates wait while text is selected" : "Pause or resume updates";
}

function setContact(state) {
  contact = state;
  showStatus();
}

async function reachCluster(mine) {
  const report = (state) => mine === round && setContact(state);
  const slow = setTimeout(() => contact === "Live" && report("Waiting"), SLOW_MS);
  try {
    await refreshCluster();
    report("Live");
  } catch (error) {
    report("Unreachable");
    throw error;
  } finally {
    clearTimeout(slow);
  }
}

async function refresh() {
  clearTimeout(timer);
  const [mine, began] = [++round, performance.now()];
  let problem;
  try {
    await reachCluster(mine);
    if (mine !== round) return;
    navigate();
    show(byId("about"), `${cluster.address} · v${cluster.version}`);
    const outcomes = await Promise.allSettled(Object.values(views).map(({ view }) => view?.refresh()));
    problem = outcomes.find(({ status }) => status === "rejected")?.reason;
  } catch (error) {
    problem = error;
  }
  if (mine !== round) return;
  show(byId("problem"), problem?.message);
  if (problem) for (const note of document.querySelectorAll(".loading")) note.textContent = "This could not be loaded.";
  const pause = Math.max(PAUSE_MS, PAUSE_PER_WORK * (performance.now() - began));
  timer = setTimeout(refreshIfWatched, Math.min(pause, LONGEST_PAUSE_MS));
}

function refreshIfWatched() {
  if (paused || document.hidden) return;
  if (!holdsSelection()) return refresh();
  clearTimeout(timer);
  timer = setTimeout(refreshIfWatched, TYPING_MS);
}

function setTheme(theme) {
  document.documentElement.style.colorScheme = theme ?? "";
}

byId("pause").addEventListener("click", () => {
  paused = !paused;
  showStatus();
  refreshIfWatched();
});
byId("theme").addEventListener("click", () => {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const theme = (localStorage.getItem("shoal-theme") ?? system) === "dark" ? "light" : "dark";
  if (theme === system) localStorage.removeItem("shoal-theme");
  else localStorage.setItem("shoal-theme", theme);
  setTheme(localStorage.getItem("shoal-theme"));
});
byId("sign-out").addEventListener("click", () => request("sign-out", "POST").finally(() => location.reload()));
addEventListener("keydown", (event) => {
  if (event.target.matches("input, select")) return;
  if (event.key === "Escape" && route().open) location.hash = here(opening());
  if (event.key === "/") {
    event.preventDefault();
    document.querySelector("input[type=search]")?.focus();
  }
});
addEventListener("hashchange", () => {
  if (cluster.nodes.length) navigate();
  refresh();
});
addEventListener("choice", () => {
  round++;
  tellFollowers();
  clearTimeout(timer);
  timer = setTimeout(refresh, TYPING_MS);
});
document.addEventListener("selectionchange", showStatus);
document.addEventListener("visibilitychange", refreshIfWatched);

setTheme(localStorage.getItem("shoal-theme"));
refresh();
