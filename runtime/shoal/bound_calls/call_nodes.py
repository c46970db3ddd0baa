"""What `.bind` makes of functions, classes and methods."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any, NoReturn, Protocol

from shoal.bound_calls.node import DAGNode, Run
from shoal.calling.options import METHOD_OPTIONS, check_options, without_none


class _Remote(Protocol):
    def remote(self, /, *args: Any, **kwargs: Any) -> Any: ...


class _Function(_Remote, Protocol):
    _name: str
    _default_options: dict[str, Any]


class _Class(_Remote, Protocol):
    __name__: str
    _default_options: dict[str, Any]


class _Method(_Remote, Protocol):
    name: str
    _method_name: str

    def all_options(self) -> dict[str, Any]: ...


class FunctionNode(DAGNode):
    def __init__(self, function: _Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        super().__init__(args, kwargs)
        self._function = function

    def get_options(self) -> dict[str, Any]:
        return dict(self._function._default_options)

    def _submit(self, run: Run) -> Any:
        args, kwargs = self._resolved(run)
        return self._function.remote(*args, **kwargs)

    def _label(self) -> str:
        return self._function._name  # noqa: SLF001 (plain names are the user's function's)

    def _check_compilable(self) -> None:
        name = self._label()
        raise NotImplementedError(f"A compiled graph runs actors' methods, and {name} is a task.")


class ClassNode(DAGNode):
    """An actor that each execution starts anew. Its methods have `.bind` too."""

    def __init__(self, cls: _Class, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        super().__init__(args, kwargs)
        self._class = cls
        self._last_call: ClassMethodNode | None = None

    def __getattr__(self, name: str) -> UnboundMethod:
        if name.startswith("__") or "_class" not in vars(self):
            raise AttributeError(name)
        if not callable(getattr(self._class, name, None)):
            raise AttributeError(f"The actor class {self._label()} has no method {name!r}.")
        return UnboundMethod(self, name, {})

    def get_options(self) -> dict[str, Any]:
        return dict(self._class._default_options)

    def _submit(self, run: Run) -> Any:
        args, kwargs = self._resolved(run)
        return self._class.remote(*args, **kwargs)

    def _label(self) -> str:
        return self._class.__name__

    def _check_compilable(self) -> None:
        raise ValueError(
            f"A compiled graph needs running actors. Use {self._label()}.remote(), not .bind()."
        )

    # For its methods. Any plain name may be one of theirs.

    @property
    def __shoal_class__(self) -> _Class:
        return self._class

    def __shoal_bind__(
        self, method: UnboundMethod, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> ClassMethodNode:
        after = [each for each in (self, self._last_call) if each is not None]
        self._last_call = ClassMethodNode(method, args, kwargs, after)
        return self._last_call


class UnboundMethod:
    """A method of an actor that does not exist yet."""

    def __init__(self, owner: ClassNode, name: str, options: dict[str, Any]) -> None:
        self._owner = owner
        self._method_name = name
        self._name = f"{owner.__shoal_class__.__name__}.{name}"
        self._options = options

    @property
    def name(self) -> str:
        return self._name

    def options(self, **options: Any) -> UnboundMethod:
        checked = without_none(check_options(options, METHOD_OPTIONS, "actor methods"))
        return UnboundMethod(self._owner, self._method_name, self._options | checked)

    def bind(self, /, *args: Any, **kwargs: Any) -> ClassMethodNode:
        """It runs after every call that was bound on this actor before it, used or not."""
        return self._owner.__shoal_bind__(self, args, kwargs)

    def in_run(self, run: Run) -> Any:
        """This method of the actor that the execution has started."""
        return getattr(run.results[self._owner], self._method_name).options(**self._options)

    def remote(self, /, *args: Any, **kwargs: Any) -> NoReturn:
        raise AttributeError(f"This actor is a node of a graph. Use {self._method_name}.bind().")

    def all_options(self) -> dict[str, Any]:
        function = getattr(self._owner.__shoal_class__, self._method_name)
        return {**getattr(function, "__shoal_method_options__", {}), **self._options}


class ClassMethodNode(DAGNode):
    """With `num_returns` above 1 it unpacks into a node for each result."""

    def __init__(
        self,
        method: _Method | UnboundMethod,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        after: Iterable[DAGNode] = (),
    ) -> None:
        super().__init__(args, kwargs, after)
        self._method = method

    @property
    def method(self) -> _Method | UnboundMethod:
        return self._method

    def get_method_name(self) -> str:
        return self._method._method_name

    def get_options(self) -> dict[str, Any]:
        return self._method.all_options()

    @property
    def num_returns(self) -> Any:
        return self.get_options().get("num_returns", 1)

    @cached_property
    def _results(self) -> list[ResultNode]:
        if isinstance(count := self.num_returns, str) or count < 2:
            raise TypeError(f"{self._label()} has one result. Set num_returns to unpack it.")
        return [ResultNode(self, index) for index in range(count)]

    def __iter__(self) -> Iterator[ResultNode]:
        return iter(self._results)

    def __getitem__(self, index: int) -> ResultNode:
        return self._results[index]

    def _submit(self, run: Run) -> Any:
        method = self._method
        if isinstance(method, UnboundMethod):
            method = method.in_run(run)
        args, kwargs = self._resolved(run)
        return method.remote(*args, **kwargs)

    def _label(self) -> str:
        return self._method.name

    def _check_compilable(self) -> None:
        if not self._upstream:
            raise ValueError(
                f"{self._label()} takes neither the InputNode nor a node, so nothing would run it."
            )


class ResultNode(DAGNode):
    def __init__(self, call: ClassMethodNode, index: int) -> None:
        super().__init__((), {}, [call])
        self._call = call
        self.output_idx = index

    def _submit(self, run: Run) -> Any:
        return run.results[self._call][self.output_idx]

    def _label(self) -> str:
        return f"{self._call.method.name}[{self.output_idx}]"
