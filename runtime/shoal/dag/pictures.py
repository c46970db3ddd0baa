"""A compiled graph as text, as DOT, and as an image."""

from __future__ import annotations

import os
import shutil
import subprocess
from collections.abc import Iterator, Mapping

from shoal.dag.plan import Party, Plan
from shoal.model.ids import node_of

Hubs = Mapping[Party, bytes] | None  # given, to say how each edge is carried


def _boxes(plan: Plan) -> dict[int, int]:
    """The box that each value comes out of, named by its first value."""
    boxes = {number: number for number in plan.inputs.values()}
    for program in plan.programs.values():
        boxes |= {number: step.results[0] for step in program.steps for number in step.results}
    return boxes


def _edges(plan: Plan, hubs: Hubs) -> Iterator[tuple[int, int | None, str]]:
    """From a box, to a box or to the output, and by what."""
    boxes = _boxes(plan)
    uses: list[tuple[int, int | None, Party]] = [
        (number, step.results[0], actor)
        for actor, program in plan.programs.items()
        for step in program.steps
        for number in dict.fromkeys([*step.args, *step.kwargs.values()])
        if number not in program.constants
    ]
    uses.sort(key=lambda use: use[1] or 0)
    for number, box, reader in [*uses, *((number, None, None) for number in plan.outputs)]:
        writer = plan.values[number].writer
        if hubs is None:
            way = ""
        elif writer == reader:
            way = "in process"
        else:
            way = "shared memory" if node_of(hubs[writer]) == node_of(hubs[reader]) else "TCP"
        yield boxes[number], box, way


def _labels(plan: Plan) -> dict[int, str]:
    labels = {number: plan.values[number].label for number in plan.inputs.values()}
    for program in plan.programs.values():
        labels |= {step.results[0]: step.name for step in program.steps}
    return labels


def as_text(plan: Plan, hubs: Hubs) -> str:
    names: dict[int | None, str] = {None: "output"}
    for order, (box, label) in enumerate(sorted(_labels(plan).items())):
        names[box] = f"{label} #{order}"
    lines = [
        f"{names[source]} -> {names[target]}" + (f"  ({way})" if way else "")
        for source, target, way in _edges(plan, hubs)
    ]
    for actor, program in plan.programs.items():
        lines.append(f"{actor} runs {', '.join(names[step.results[0]] for step in program.steps)}")
    return "\n".join(lines)


def _quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") + '"'


def as_dot(plan: Plan, hubs: Hubs) -> str:
    labels = _labels(plan)
    lines = ["digraph compiled_graph {", "  output;"]
    lines += [f"  n{box} [label={_quoted(labels[box])}];" for box in plan.inputs.values()]
    for index, (actor, program) in enumerate(plan.programs.items()):
        lines += [f"  subgraph cluster_{index} {{", f"    label={_quoted(repr(actor))};"]
        for step in program.steps:
            lines.append(f"    n{step.results[0]} [label={_quoted(step.name)}, shape=box];")
        lines.append("  }")
    for source, target, way in _edges(plan, hubs):
        end = "output" if target is None else f"n{target}"
        lines.append(f"  n{source} -> {end}" + (f" [label={_quoted(way)}];" if way else ";"))
    return "\n".join([*lines, "}"])


def draw(dot: str, path: str, kind: str, view: bool) -> None:
    if (program := shutil.which("dot")) is None:
        raise RuntimeError(
            f"format={kind!r} needs Graphviz's dot. Install it, or use 'dot' or 'ascii'."
        )
    command = [program, f"-T{kind}", f"-o{path}"]
    done = subprocess.run(command, input=dot, text=True, capture_output=True)
    if done.returncode:
        raise ValueError(f"Graphviz could not draw {path}: {done.stderr.strip()}")
    if view:
        import webbrowser

        webbrowser.open(f"file://{os.path.abspath(path)}")
