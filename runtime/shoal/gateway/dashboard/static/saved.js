// Loaded only for a history: it says so above every page.

import { el } from "./dom.js";
import { href } from "./route.js";
import { read } from "./server.js";

const { job, saved_at, missing } = await read("saved");
const saved = new Date(saved_at * 1000).toLocaleString();
const name = el("a", { href: href("jobs", { open: `jobs/${job}` }) }, job);
const note = el("p", { id: "saved" }, "The history of job ", name, `, as it stood at ${saved}. `, missing.join(" "));
document.querySelector("header").after(note);
