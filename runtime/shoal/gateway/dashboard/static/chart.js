// Percentages over time.

import { el, show, svg } from "./dom.js";
import * as format from "./format.js";

const SHORTEST_SPAN_S = 120;

/** The stretches without a gap, each as [x, y] points in a box of 100 by 100. */
function stretches(xs, values) {
  const all = [[]];
  values.forEach((value, index) => {
    if (value == null) all.push([]);
    else all.at(-1).push([+xs[index].toFixed(2), +(100 - value).toFixed(1)]);
  });
  return all.filter((points) => points.length);
}

function curve(xs, values, { colour = 0, dashed, filled }) {
  const parts = stretches(xs, values);
  const line = parts.map((points) => `M${points.join("L")}h0`).join("");
  const area = parts.map((points) => `M${points[0][0]},100L${points.join("L")}V100Z`).join("");
  return svg(
    "g",
    { class: `series-${colour % 8}` },
    filled && svg("path", { class: "area", d: area }),
    svg("path", { class: dashed ? "line dashed" : "line", d: line }),
  );
}

const canvas = (...children) =>
  svg("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": "true" }, children);

export function sparkline(values) {
  const xs = values.map((_, index) => (100 * index) / (values.length - 1));
  return el("span.sparkline", {}, canvas(curve(xs, values, { filled: true })));
}

/** `choose` takes the names of the series that there are, and returns the lines to draw. */
class Chart {
  #pointer = null;

  constructor(title, choose) {
    this.choose = choose;
    this.legend = el("div.legend");
    this.axis = el("div.axis");
    this.drawing = canvas();
    const point = (x) => {
      this.#pointer = x;
      this.#draw();
    };
    const onpointermove = (event) => {
      const box = plot.getBoundingClientRect();
      point((100 * (event.clientX - box.left)) / box.width);
    };
    const scale = ["100%", "50%", "0"].map((text) => el("span", {}, text));
    const plot = el("div.plot", { onpointermove, onpointerleave: () => point(null) }, this.drawing);
    const figure = el("div.figure", {}, el("div.scale", {}, scale), plot, this.axis);
    this.element = el("section.card.chart", { hidden: true }, el("h2", {}, title, this.legend), figure);
  }

  set history(history) {
    Object.assign(this, history);
    this.lines = this.choose(Object.keys(this.series)).filter(({ name }) => name in this.series);
    this.element.hidden = !this.lines.length;
    if (this.lines.length) this.#draw();
  }

  #draw() {
    const { times, series, lines } = this;
    const span = Math.max(times.at(-1) - times[0], SHORTEST_SPAN_S);
    const start = times.at(-1) - span;
    const xs = times.map((time) => (100 * (time - start)) / span);
    const away = xs.map((x) => Math.abs(x - (this.#pointer ?? 100)));
    const at = away.indexOf(Math.min(...away));
    const pointed = this.#pointer != null;
    show(
      this.drawing,
      svg("path", { class: "grid", d: "M0,0H100M0,50H100M0,100H100" }),
      lines.map((line) => curve(xs, series[line.name], line)),
      pointed && svg("path", { class: "cursor", d: `M${xs[at]},0V100` }),
    );
    const key = ({ name, label, colour = 0, dashed }) => {
      const swatch = el(`i.series-${colour % 8}${dashed ? ".dashed" : ""}`);
      return el("span", {}, swatch, `${label} `, el("b", {}, format.percent(series[name][at])));
    };
    show(this.legend, lines.map(key));
    const marks = [start, pointed && times[at], times.at(-1)];
    show(this.axis, marks.map((time, index) => el(index === 1 ? "b" : "span", {}, format.time(time * 1000))));
  }
}

const used = (name, colour) => ({ name, label: "used", colour, filled: true });
const second = (name, label, colour) => ({ name, label, colour, dashed: true });
const eachGpu = (prefix) => (names) =>
  names
    .filter((name) => name.startsWith(prefix))
    .map((name) => ({ name, label: `#${name.slice(prefix.length)}`, colour: +name.slice(prefix.length) }))
    .sort((a, b) => a.colour - b.colour);

/** A chart hides itself if its series are not there. Only a node has series for each GPU. */
export function usageCharts() {
  const charts = [
    new Chart("CPU", () => [used("cpu", 0), second("cpu_booked", "booked", 0)]),
    new Chart("Memory", () => [used("memory", 1)]),
    new Chart("GPU", () => [used("gpu", 2), second("gpu_booked", "booked", 2)]),
    new Chart("Object store", () => [used("store", 3), second("store_pinned", "being read", 3)]),
    new Chart("Use of each GPU", eachGpu("gpu/")),
    new Chart("Memory of each GPU", eachGpu("gpu_memory/")),
  ];
  return {
    element: el("div.charts", {}, charts.map((chart) => chart.element)),
    set history(history) {
      for (const chart of charts) chart.history = history;
    },
  };
}
