"""Which node sends one object to which, as its source decides.

Each puller is put where the object would reach it first. Time is counted in bytes sent: a node
takes the object's size for each copy, and starts to pass it on `_HOP_BYTES` after its own copy
has started. So a large object goes along a chain, in which no link carries it twice, and a small
one branches at once.
"""

from __future__ import annotations

from heapq import heappop, heappush

from shoal.model.settings import MIB

MOST_COPIES = 3  # that one node sends, unless another fails
_HOP_BYTES = 2 * MIB  # a step of a transfer, and the round trips of a referral


class _Branch:
    __slots__ = ("node_id", "parent_id", "free_at_bytes", "children", "is_cut")

    def __init__(self, node_id: bytes, parent_id: bytes, free_at_bytes: int) -> None:
        self.node_id = node_id
        self.parent_id = parent_id
        self.free_at_bytes = free_at_bytes
        self.children: list[_Branch] = []
        self.is_cut = False

    def __lt__(self, other: _Branch) -> bool:
        return self.free_at_bytes < other.free_at_bytes


class Tree:
    def __init__(self, size_bytes: int) -> None:
        self._size_bytes = size_bytes
        self._source = _Branch(b"", b"", 0)
        self._branches: dict[bytes, _Branch] = {}
        self._open: list[_Branch] = []  # a heap of those that may send another copy

    def place(self, puller: bytes, source_is_idle: bool) -> bytes:
        """The node to pull from. It is empty for the source itself."""
        if puller in self._branches:
            self._cut_above(self._branches[puller])
        parent = self._take_parent(source_is_idle)
        branch = _Branch(puller, parent.node_id, parent.free_at_bytes + _HOP_BYTES)
        self._branches[puller] = branch
        heappush(self._open, branch)
        parent.children.append(branch)
        parent.free_at_bytes += self._size_bytes
        if parent is not self._source and len(parent.children) < MOST_COPIES:
            heappush(self._open, parent)
        return parent.node_id

    def _cut_above(self, branch: _Branch) -> None:
        """It asks again, so its parent has failed, and all below that one will ask again too.

        None of them is a parent until then, so no puller is sent to one that waits for it.
        """
        failed = [self._branches.get(branch.parent_id, branch)]
        while failed:
            branch = failed.pop()
            if not branch.is_cut:
                branch.is_cut = True
                del self._branches[branch.node_id]
                failed += branch.children

    def _take_parent(self, source_is_idle: bool) -> _Branch:
        source, others = self._source, self._open
        while others and others[0].is_cut:
            heappop(others)
        if not others:
            return source
        if len(source.children) < MOST_COPIES and (source_is_idle or not others[0] < source):
            return source
        return heappop(others)
