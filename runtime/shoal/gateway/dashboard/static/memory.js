// What fills the object stores. It is read when the page opens, and when asked.

import { el, show } from "./dom.js";
import * as format from "./format.js";
import { card, caveats, empty, loading, meter, mono, nodeLink } from "./parts.js";
import { read } from "./server.js";

const codeLine = ({ file, line, function: name, code }) =>
  el("div.frame.mono.user", {}, el("span.quiet", {}, `${file}:${line}`, name && ` in ${name}`), code && el("code", {}, code));

function share({ size_bytes, objects, made_by, made_at, variable, kept_by, process, pid, node_id }, largest) {
  const keeper = variable ? [el("b.mono", {}, variable.name), ` (${variable.type}), ${variable.scope}`] : kept_by;
  return el(
    "article.share",
    {},
    meter(size_bytes, largest, el("b", {}, format.bytes(size_bytes))),
    el(
      "div",
      {},
      el("p", {}, `${format.number(objects)} object${objects === 1 ? "" : "s"} from `, el("b", {}, made_by)),
      made_at && codeLine(made_at),
      el("p", {}, "Kept by ", keeper, el("span.quiet", {}, `, in ${process}, pid ${pid} on `, nodeLink(node_id))),
      variable?.changed_at.map(codeLine),
    ),
  );
}

function draw({ used_bytes, capacity_bytes, spilled_bytes, shares, more_shares, lacks_lines }) {
  const onDisk = spilled_bytes ? `, and ${format.bytes(spilled_bytes)} on disk` : "";
  const rows = shares.map((each) => share(each, shares[0].size_bytes));
  return [
    card(
      "What fills the object stores",
      el("div.items", {}, rows.length ? rows : empty("Nothing keeps a stored object."), more_shares > 0 && empty(`And ${more_shares} more, none of them larger.`)),
      meter(used_bytes, capacity_bytes, format.bytesOf(used_bytes, capacity_bytes) + onDisk, true),
    ),
    lacks_lines && el("p.quiet", {}, "For the line that made each, run the job with ", mono("SHOAL_record_ref_creation_sites=1"), "."),
  ];
}

export function memoryPage() {
  const body = el("div.stack", {}, loading());
  async function load() {
    const failed = (error) => el("p.note", { role: "alert" }, error.message);
    show(body, await read("use/memory").then((answer) => [caveats(answer), draw(answer.value)], failed));
  }
  load();
  return { element: el("div.page.use", {}, el("div.chips", {}, el("button", { onclick: load }, "Look again")), body), refresh() {} };
}
