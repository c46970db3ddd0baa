// One log, followed as it grows.

import { el, show } from "./dom.js";
import { request } from "./server.js";

const KEPT_CHARS = 1_000_000;
const TERMINAL_CODES = /\x1b\[[0-9;?]*[A-Za-z]/g;
// A progress bar writes over its own line.
const plain = (line) => line.replace(/\r+$/, "").split("\r").at(-1).replace(TERMINAL_CODES, "");

/** `sources` maps a name to the query that finds that log. With several, there is a choice. */
export function logView(title, sources) {
  let log;
  const text = el("pre.log", { tabindex: 0 });
  const search = el("input", { type: "search", placeholder: "Filter lines", "aria-label": "Filter lines", oninput: draw });
  const names = Object.keys(sources);
  const onchange = () => (start(), refresh());
  const choice = el("select", { "aria-label": "Stream", onchange, hidden: names.length < 2 });
  choice.append(...names.map((name) => el("option", {}, name)));

  function start() {
    log = { next: String(new URLSearchParams(sources[choice.value])), text: "", decoder: new TextDecoder() };
  }

  function draw() {
    const atEnd = text.scrollTop + text.clientHeight >= text.scrollHeight - 24;
    const wanted = search.value.toLowerCase();
    const lines = log.text.split("\n").map(plain).filter((line) => line.toLowerCase().includes(wanted));
    const note = log.problem || (log.text ? !lines.length && "No line matches." : "Nothing has been written.");
    show(text, lines.join("\n"), note && el("span.quiet", {}, note));
    if (atEnd) text.scrollTop = text.scrollHeight;
  }

  async function refresh() {
    const mine = log;
    if (mine.reading) return;
    mine.reading = true;
    try {
      const response = await request(`log?${mine.next}`);
      const added = mine.decoder.decode(await response.arrayBuffer(), { stream: true });
      mine.text = (mine.text + added).slice(-KEPT_CHARS);
      [mine.next, mine.problem] = [response.headers.get("X-Next"), ""];
    } catch (error) {
      mine.problem = error.message;
    }
    mine.reading = false;
    draw();
  }

  start();
  const heading = el("h2", {}, el("span", {}, title), el("span.tools", {}, choice, search));
  return { element: el("section.card.log-view", {}, heading, text), refresh };
}
