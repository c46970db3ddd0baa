"""Fails if modules import each other in a circle, inside functions or for types included."""

import graphlib
import sys

import grimp

PACKAGES = ("shoal", "shoal_operator")
# Imports for types that may close a circle: (importer, imported). Each has its reason.
FOR_TYPES = {
    # The loop owns connections, and each asks it to be watched and flushed: one mechanism.
    ("shoal.wire.connection", "shoal.wire.loop"),
    # A backend makes references, and each calls its backend to be dropped, awaited or pickled.
    ("shoal.worker.backend", "shoal.worker.object_ref"),
    # Any node has `experimental_compile`, and users' type checkers should know what it returns.
    ("shoal.bound_calls.node", "shoal.dag"),
    ("shoal.bound_calls.node", "shoal.dag.compiled_dag_node"),
}


def imports_in(packages: tuple[str, ...], with_types: bool) -> set[tuple[str, str]]:
    graph = grimp.build_graph(
        *packages, exclude_type_checking_imports=not with_types, cache_dir=None
    )
    return {
        (importer, loaded)
        for importer in graph.modules
        for imported in graph.find_modules_directly_imported_by(importer)
        for loaded in _loaded_with(imported, importer)
    }


def _loaded_with(module: str, importer: str) -> list[str]:
    """The module, and its packages, whose `__init__` runs too. The importer's own have begun."""
    package = module.rpartition(".")[0]
    if not package or f"{importer}.".startswith(f"{package}."):
        return [module]
    return [module, *_loaded_with(package, importer)]


def find_circle(imports: set[tuple[str, str]]) -> list[str]:
    sorter: graphlib.TopologicalSorter[str] = graphlib.TopologicalSorter()
    for importer, imported in sorted(imports):
        sorter.add(imported, importer)
    try:
        sorter.prepare()
    except graphlib.CycleError as error:
        return list(error.args[1])
    return []


def problems(packages: tuple[str, ...], for_types: set[tuple[str, str]]) -> list[str]:
    if circle := find_circle(imports_in(packages, with_types=False)):
        return [f"These import each other: {' -> '.join(circle)}"]
    imports = imports_in(packages, with_types=True)
    if circle := find_circle(imports - for_types):
        return [f"These import each other, for types: {' -> '.join(circle)}"]
    return [
        f"{' -> '.join(each)} closes no circle any more. Take it out of FOR_TYPES."
        for each in sorted(for_types)
        if not find_circle(imports - (for_types - {each}))
    ]


if __name__ == "__main__":
    sys.exit("\n".join(problems(PACKAGES, FOR_TYPES)) or None)
