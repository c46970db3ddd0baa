// The address bar holds all that is shown: #/PAGE?FILTER=VALUE&q=TEXT&sort=-COLUMN&open=RESOURCE/ID

import { el } from "./dom.js";

// Those that belong to the open details, and go with them.
const OF_DETAILS = { open: "", attempt: "", stream: "", find: "" };
// Those that a page follows as it stands. Any other is a filter, and a new one makes a new page.
const CHOICES = ["q", "sort", "functions", "nodes", "lines", ...Object.keys(OF_DETAILS)];

export function route() {
  const [path, ...query] = location.hash.slice(2).split("?");
  const all = Object.fromEntries(new URLSearchParams(query.join("?")));
  const filters = Object.fromEntries(Object.entries(all).filter(([name]) => !CHOICES.includes(name)));
  return { page: path || "overview", filters, all, open: all.open ?? "" };
}

export const chosen = (name) => route().all[name] ?? "";

export function href(page, filters = {}) {
  const query = new URLSearchParams(Object.entries(filters).filter(([, value]) => value));
  return `#/${page}${query.size ? `?${query}` : ""}`;
}

/** This address, with some changes. */
export function here(changes) {
  const { page, all } = route();
  return href(page, { ...all, ...changes });
}

/** The changes that put the details of one thing beside the page, or with no arguments remove them. */
export const opening = (resource, id, more) => ({ ...OF_DETAILS, open: resource && `${resource}/${id}`, ...more });

/** Changes the address, and adds no step to the browser's history. */
export function choose(changes) {
  history.replaceState(null, "", here(changes));
  dispatchEvent(new Event("choice"));
}

/** Attributes for an element that keeps up with the address. */
export const following = (update) => ({ "data-follows": "", onaddress: ({ target }) => update(target) });

export function tellFollowers() {
  for (const element of document.querySelectorAll("[data-follows]")) element.dispatchEvent(new Event("address"));
}

/** Attributes for a link that keeps the rest of the address, whatever that is when it is clicked. */
export const changing = (changes) => ({ href: here(changes), ...following((a) => a.setAttribute("href", here(changes))) });

export function filterBox(name, label = "Filter") {
  const oninput = ({ target }) => choose({ [name]: target.value });
  const follow = following((box) => box.value !== chosen(name) && (box.value = chosen(name)));
  return el("input", { type: "search", placeholder: label, "aria-label": label, value: chosen(name), oninput, ...follow });
}

/** A test of whether a text has each word that is typed in the page's filter. */
export function typedFilter() {
  const words = chosen("q").toLowerCase().split(/\s+/).filter(Boolean);
  const test = (texts) => {
    const text = texts.filter((each) => typeof each === "string").join("\n").toLowerCase();
    return words.every((word) => text.includes(word));
  };
  return words.length ? test : null;
}
