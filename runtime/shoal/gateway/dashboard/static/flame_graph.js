// A profile as boxes, callers above. A click on one widens it, and on one above it goes back.

import { el } from "./dom.js";
import * as format from "./format.js";

const NARROWEST = 0.002;

const label = ({ name, file, line }) => (line ? `${name} (${file.split("/").pop()}:${line})` : name);
const shade = (name) => [...name].reduce((sum, char) => (sum * 31 + char.codePointAt(0)) % 997, 0) % 4;

export function flameGraph(root) {
  const element = el("div.flames");

  function button(path) {
    const box = path.at(-1);
    const share = `${format.number(box.samples)} samples, ${((100 * box.samples) / root.samples).toFixed(1)}%`;
    const title = [box.name, box.line ? `${box.file}:${box.line}` : box.file, box.code, share].filter(Boolean).join("\n");
    return el(`button.flame.${box.origin}.shade-${shade(box.name)}`, { title, onclick: () => widen(path) }, label(box));
  }

  function tower(path, width, least) {
    const box = path.at(-1);
    const children = box.children.filter(({ samples }) => samples >= least);
    const below = children.map((child) => tower([...path, child], (100 * child.samples) / box.samples, least));
    return el("div", { style: { width: `${width}%` } }, button(path), el("div.callees", {}, below));
  }

  function widen(path) {
    const above = path.slice(0, -1).map((_, index) => button(path.slice(0, index + 1)));
    element.replaceChildren(...above, tower(path, 100, NARROWEST * path.at(-1).samples));
  }

  widen([root]);
  return element;
}
