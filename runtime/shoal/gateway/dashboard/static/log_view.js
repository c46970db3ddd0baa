// One log, followed as it grows. Text is only ever added to it, so that a selection stays.

import { el } from "./dom.js";
import { choose, chosen, filterBox, following } from "./route.js";
import { request } from "./server.js";

const KEPT_CHARS = 1_000_000;
const KEPT_WHILE_SELECTED = 4 * KEPT_CHARS;
const MOST_READS = 100; // of a MiB each: a whole file, but not one that grows for ever
const TERMINAL_CODES = /\x1b\[[0-9;?]*[A-Za-z]/g;
// A progress bar writes over its own line.
const plain = (line) => line.replace(/\r+$/, "").split("\r").at(-1).replace(TERMINAL_CODES, "");

/** Changes only the end that differs. */
function rewrite(node, text) {
  const old = node.data;
  let same = 0;
  while (same < old.length && old[same] === text[same]) same++;
  if (old !== text) node.replaceData(same, old.length - same, text.slice(same));
}

/**
 * `sources` maps a name to the query that finds that log. With several, there is a choice.
 * `filter` names the part of the address that holds the text to look for.
 */
export function logView(title, sources, filter = "find") {
  let log;
  const names = Object.keys(sources);
  const [lines, note] = [el("span"), el("span.quiet")];
  const text = el("pre.log", { tabindex: 0, ...following(follow) }, lines, note);
  const onchange = () => choose({ stream: choice.value });
  const choice = el("select", { "aria-label": "Stream", onchange, hidden: names.length < 2 });
  choice.append(...names.map((name) => el("option", {}, name)));

  function follow() {
    const [stream, find] = [names.includes(chosen("stream")) ? chosen("stream") : names[0], chosen(filter)];
    if (log?.stream === stream && log.find === find) return;
    const next = String(new URLSearchParams({ ...sources[stream], find }));
    log = { stream, find, next, unfinished: "", decoder: new TextDecoder() };
    choice.value = stream;
    lines.replaceChildren(new Text());
    note.textContent = find ? "Searching…" : "Loading…";
  }

  function add(added) {
    const [wanted, selection] = [log.find.toLowerCase(), getSelection()];
    const selected = !selection.isCollapsed && selection.containsNode(text, true);
    const atEnd = text.scrollTop + text.clientHeight >= text.scrollHeight - 24;
    const whole = (log.unfinished + added).split("\n");
    log.unfinished = whole.pop().slice(-KEPT_CHARS);
    const kept = (some) => some.map(plain).filter((line) => line.toLowerCase().includes(wanted));
    const finished = kept(whole).map((line) => `${line}\n`).join("");
    if (finished) {
      rewrite(lines.lastChild, finished);
      lines.append(new Text());
    }
    rewrite(lines.lastChild, kept([log.unfinished]).join(""));
    let length = [...lines.childNodes].reduce((sum, node) => sum + node.length, 0);
    while ((length -= lines.firstChild.length) > (selected ? KEPT_WHILE_SELECTED : KEPT_CHARS)) lines.firstChild.remove();
    if (atEnd && !selected) text.scrollTop = text.scrollHeight;
  }

  async function read(mine) {
    for (let more = true, count = 0; more && count < MOST_READS; count++) {
      const response = await request(`log?${mine.next}`);
      const added = mine.decoder.decode(await response.arrayBuffer(), { stream: true });
      if (mine !== log || !text.isConnected) return;
      [mine.next, more] = [response.headers.get("X-Next"), response.headers.get("X-More") === "1"];
      if (added) add(added);
    }
  }

  async function refresh() {
    const mine = log;
    if (mine.reading) return;
    mine.reading = true;
    const problem = await read(mine).catch((error) => error.message);
    mine.reading = false;
    if (mine !== log) return;
    const blank = !lines.firstChild.length && (mine.find ? "No line matches." : "Nothing has been written.");
    note.textContent = problem || blank || "";
  }

  follow();
  const heading = el("h2", {}, el("span", {}, title), el("span.tools", {}, choice, filterBox(filter, "Filter lines")));
  return { element: el("section.card.log-view", {}, heading, text), refresh };
}
