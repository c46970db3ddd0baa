// A table that draws only the rows in view, so that thousands cost no more than forty.

import { el, show } from "./dom.js";
import * as format from "./format.js";
import { empty, loading } from "./parts.js";
import { choose, chosen, filterBox, following, here, opening, typedFilter } from "./route.js";

const ROW_PX = 30; // as in style.css
const SPARE_ROWS = 10;
const COLLATOR = new Intl.Collator(undefined, { numeric: true });

const keyOf = (column) => column.title.toLowerCase().replaceAll(" ", "-");

function compare(a, b) {
  if (typeof a === "number" || typeof b === "number") return (a ?? -1) - (b ?? -1);
  return COLLATOR.compare(a ?? "", b ?? "");
}

/**
 * A column has a `title`, a `width` in pixels (and `grow`), a `value` to sort and search by, and
 * maybe a `cell` to show in its place. A row opens the details of its `resource` and `id`, with
 * `more` in the address, or leads to its `target`.
 *
 * A page's main table follows `q` and `sort` in the address. Any other has a `name`, under which
 * the address holds its order. The rows of a `remote` one come filtered and ordered.
 */
export class Table {
  #rows = null;
  #shown = [];
  #partial = false;
  #asked = "";
  #arranged = "";

  constructor({ columns, resource, id, more, target, nothing, maxRows, name, remote }) {
    Object.assign(this, { columns, resource, id, more, nothing, name, remote });
    this.target = target ?? ((row) => here(opening(resource, id(row), more?.(row))));
    this.count = el("span.quiet");
    this.search = !name && filterBox("q");
    this.head = el("div.row.head", { role: "row" }, columns.map((column) => this.#heading(column)));
    this.window = el("div", { role: "rowgroup", onclick: (event) => this.#open(event) }, loading());
    this.body = el("div.rows", {}, this.window);
    const events = { onscroll: () => this.#draw(), ...following(() => this.#follow()) };
    this.element = el("div.table", { role: "table", ...events }, this.head, this.body);
    const tracks = columns.map(({ width, grow }) => (grow ? `minmax(${width}px, ${grow}fr)` : `${width}px`));
    this.element.style.setProperty("--columns", tracks.join(" "));
    this.element.style.setProperty("--width", `${format.sum(columns, ({ width }) => width)}px`);
    if (maxRows) this.element.style.maxHeight = `${(maxRows + 1) * ROW_PX + 2}px`;
  }

  /** What the address asks of it. */
  get choices() {
    const sort = chosen(this.name ?? "sort");
    const isKnown = this.columns.some((column) => keyOf(column) === sort.replace(/^-/, ""));
    return { q: this.name ? "" : chosen("q").trim(), sort: isKnown ? sort : "" };
  }

  set rows(rows) {
    this.fill(rows);
  }

  /** `partial` rows are not all that there are. `choices` are those that they were asked for with. */
  fill(rows, partial = false, choices = this.choices) {
    [this.#rows, this.#partial, this.#asked] = [rows, partial, JSON.stringify(choices)];
    this.#arrange();
  }

  #follow() {
    if (this.#arranged === JSON.stringify(this.choices)) return this.#draw();
    this.element.scrollTop = 0;
    this.#arrange();
  }

  #heading(column) {
    const orders = column.numeric ? [`-${keyOf(column)}`, keyOf(column)] : [keyOf(column), `-${keyOf(column)}`];
    const onclick = () => choose({ [this.name ?? "sort"]: orders[orders.indexOf(this.choices.sort) + 1] });
    return el(column.numeric ? "div.numeric" : "div", { role: "columnheader" }, el("button", { onclick }, column.title));
  }

  #arrange() {
    if (!this.#rows) return;
    const { sort } = this.choices;
    const [key, sign] = sort[0] === "-" ? [sort.slice(1), -1] : [sort, 1];
    this.columns.forEach((column, index) => {
      this.head.children[index].ariaSort = keyOf(column) !== key ? null : sign > 0 ? "ascending" : "descending";
    });
    this.#arranged = JSON.stringify(this.choices);
    const waits = (this.remote || this.#partial) && this.#arranged !== this.#asked;
    this.element.ariaBusy = waits ? "true" : null;
    const rows = (this.#shown = this.remote || waits ? this.#rows : this.#ordered(this.#matching(), key, sign));
    const [some, all] = [rows.length, this.#rows.length].map(format.number);
    const count = `${this.#partial ? "First " : ""}${some === all ? all : `${some} of ${all}`} ${all === "1" ? "row" : "rows"}`;
    this.count.textContent = waits ? "Searching…" : count;
    this.element.setAttribute("aria-rowcount", rows.length + 1);
    this.body.style.height = rows.length ? `${rows.length * ROW_PX}px` : "";
    this.#draw();
  }

  #matching() {
    const test = !this.name && typedFilter();
    const texts = (row) => [this.id?.(row), ...this.columns.map((column) => column.value(row))];
    return test ? this.#rows.filter((row) => test(texts(row))) : this.#rows;
  }

  #ordered(rows, key, sign) {
    const column = this.columns.find((each) => keyOf(each) === key);
    if (!column) return rows;
    const keyed = rows.map((row) => [column.value(row), row]);
    return keyed.sort((a, b) => sign * compare(a[0], b[0])).map(([, row]) => row);
  }

  #draw() {
    if (!this.#rows) return;
    const first = Math.max(0, Math.floor(this.element.scrollTop / ROW_PX) - SPARE_ROWS);
    const rows = this.#shown.slice(first, first + Math.ceil(innerHeight / ROW_PX) + 2 * SPARE_ROWS);
    this.window.style.transform = `translateY(${first * ROW_PX}px)`;
    const none = this.element.ariaBusy ? loading() : empty(this.choices.q ? "Nothing matches." : this.nothing);
    show(this.window, rows.length ? rows.map((row) => this.#row(row)) : none);
  }

  #row(row) {
    const cells = this.columns.map((column, index) => {
      const value = column.value(row);
      let content = column.cell ? column.cell(row, value) : value;
      if (index === 0) content = el("a", { href: this.target(row) }, content);
      const title = typeof value === "string" && value.length > 16 && value;
      return el(column.numeric ? "div.numeric" : "div", { role: "cell", title }, content);
    });
    const naming = this.resource && { open: `${this.resource}/${this.id(row)}`, ...this.more?.(row) };
    const isOpen = naming && Object.entries(naming).every(([name, value]) => chosen(name) === String(value));
    return el(`div.row${isOpen ? ".chosen" : ""}`, { role: "row" }, cells);
  }

  #open({ target }) {
    if (target.closest("a") || !getSelection().isCollapsed) return;
    target.closest(".row")?.firstChild.querySelector("a")?.click();
  }
}
