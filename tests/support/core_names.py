"""Reading from source code which names under `ray` it uses."""

import ast
import importlib.util


class _Reader(ast.NodeVisitor):
    def __init__(self, package):
        self.found = set()
        self._package = package
        self._bound = {}  # a local name, and the dotted name that it stands for
        self._later = []

    def read(self, tree):
        """A function may use what the module imports below it, so functions come last."""
        self.visit(tree)
        while self._later:
            function = self._later.pop()
            for statement in function.body:
                self.visit(statement)
        return self.found

    def visit_FunctionDef(self, node):
        for part in (*node.decorator_list, node.args):
            self.visit(part)
        self._later.append(node)

    visit_AsyncFunctionDef = visit_FunctionDef

    def visit_If(self, node):
        never_runs = ast.unparse(node.test) in (
            "TYPE_CHECKING", "typing.TYPE_CHECKING", "__name__ == '__main__'"
        )  # fmt: skip
        for part in node.orelse if never_runs else (node.test, *node.body, *node.orelse):
            self.visit(part)

    def visit_Import(self, node):
        for each in node.names:
            if each.name.partition(".")[0] == "ray":
                self.found.add(each.name)
                self._bound[each.asname or "ray"] = each.name if each.asname else "ray"

    def visit_ImportFrom(self, node):
        module = importlib.util.resolve_name("." * node.level + (node.module or ""), self._package)
        if module.partition(".")[0] == "ray":
            for each in node.names:
                name = module if each.name == "*" else f"{module}.{each.name}"
                self.found.add(name)
                self._bound[each.asname or each.name] = name

    def visit_Attribute(self, node):
        parts = []
        while isinstance(node, ast.Attribute):
            parts.insert(0, node.attr)
            node = node.value
        if isinstance(node, ast.Name) and node.id in self._bound:
            self.found.add(".".join([self._bound[node.id], *parts]))
        else:
            self.visit(node)


def names_in(source, package):
    """What it imports or reaches as an attribute, also inside functions, with full dotted names."""
    return _Reader(package).read(ast.parse(source))
