// A table that draws only the rows in view, so that thousands cost no more than forty.

import { el, show } from "./dom.js";
import * as format from "./format.js";
import { empty } from "./parts.js";
import { hrefOf, route } from "./route.js";

const ROW_PX = 30; // as in style.css
const SPARE_ROWS = 10;
const COLLATOR = new Intl.Collator(undefined, { numeric: true });

function compare(a, b) {
  if (typeof a === "number" || typeof b === "number") return (a ?? -1) - (b ?? -1);
  return COLLATOR.compare(a ?? "", b ?? "");
}

/**
 * A column has a `title`, a `width` in pixels (and `grow`), a `value` to sort and search by, and
 * maybe a `cell` to show in its place. `target` gives the address that a row leads to.
 */
export class Table {
  #rows = [];
  #shown = [];
  #order = null;
  #words = [];

  constructor({ columns, resource, id, target, nothing, maxRows }) {
    Object.assign(this, { columns, id, nothing });
    this.target = target ?? (resource && ((row) => hrefOf(resource, id(row))));
    this.count = el("span.quiet");
    this.search = el("input", { type: "search", placeholder: "Filter", "aria-label": "Filter" });
    this.search.addEventListener("input", () => {
      this.#words = this.search.value.toLowerCase().split(/\s+/).filter(Boolean);
      this.element.scrollTop = 0;
      this.#arrange();
    });
    this.head = el("div.row.head", { role: "row" }, columns.map((column) => this.#heading(column)));
    this.window = el("div", { role: "rowgroup", onclick: (event) => this.#open(event) }, empty("Loading…"));
    this.body = el("div.rows", {}, this.window);
    this.element = el("div.table", { role: "table", onscroll: () => this.#draw() }, this.head, this.body);
    const tracks = columns.map(({ width, grow }) => (grow ? `minmax(${width}px, ${grow}fr)` : `${width}px`));
    this.element.style.setProperty("--columns", tracks.join(" "));
    this.element.style.setProperty("--width", `${format.sum(columns, ({ width }) => width)}px`);
    if (maxRows) this.element.style.maxHeight = `${(maxRows + 1) * ROW_PX + 2}px`;
  }

  set rows(rows) {
    this.#rows = rows;
    this.#arrange();
  }

  #heading(column) {
    const sort = () => {
      const sign = this.#order?.column === column ? -this.#order.sign : column.numeric ? -1 : 1;
      this.#order = { column, sign };
      for (const other of this.head.children) other.removeAttribute("aria-sort");
      heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
      this.#arrange();
    };
    const button = el("button", { onclick: sort }, column.title);
    const heading = el(column.numeric ? "div.numeric" : "div", { role: "columnheader" }, button);
    return heading;
  }

  #matches(row) {
    const values = [this.id?.(row), ...this.columns.map((column) => column.value(row))];
    const text = values.filter((value) => typeof value === "string").join("\n").toLowerCase();
    return this.#words.every((word) => text.includes(word));
  }

  #arrange() {
    let rows = this.#words.length ? this.#rows.filter((row) => this.#matches(row)) : this.#rows;
    if (this.#order) {
      const { column, sign } = this.#order;
      const keyed = rows.map((row) => [column.value(row), row]);
      rows = keyed.sort((a, b) => sign * compare(a[0], b[0])).map(([, row]) => row);
    }
    this.#shown = rows;
    const [some, all] = [rows.length, this.#rows.length].map(format.number);
    this.count.textContent = `${some === all ? all : `${some} of ${all}`} ${all === "1" ? "row" : "rows"}`;
    this.element.setAttribute("aria-rowcount", rows.length + 1);
    this.body.style.height = rows.length ? `${rows.length * ROW_PX}px` : "";
    this.#draw();
  }

  #draw() {
    const first = Math.max(0, Math.floor(this.element.scrollTop / ROW_PX) - SPARE_ROWS);
    const rows = this.#shown.slice(first, first + Math.ceil(innerHeight / ROW_PX) + 2 * SPARE_ROWS);
    const open = route().open;
    this.window.style.transform = `translateY(${first * ROW_PX}px)`;
    const none = empty(this.#rows.length ? "Nothing matches." : this.nothing);
    show(this.window, rows.length ? rows.map((row) => this.#row(row, open)) : none);
  }

  #row(row, open) {
    const cells = this.columns.map((column, index) => {
      const value = column.value(row);
      let content = column.cell ? column.cell(row, value) : value;
      const href = index === 0 && this.target?.(row);
      if (href) content = el("a", { href }, content);
      const title = typeof value === "string" && value.length > 16 && value;
      return el(column.numeric ? "div.numeric" : "div", { role: "cell", title }, content);
    });
    const chosen = this.id && open.endsWith(`/${this.id(row)}`);
    return el(`div.row${chosen ? ".chosen" : ""}`, { role: "row" }, cells);
  }

  #open({ target }) {
    if (target.closest("a") || !getSelection().isCollapsed) return;
    target.closest(".row")?.firstChild.querySelector("a")?.click();
  }
}
