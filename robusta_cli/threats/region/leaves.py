"""A forest as conditions on states: a leaf is reached where one condition per feature holds."""

from collections.abc import Iterator
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from scipy import sparse

from robusta_cli.runtime.forest import Forest
from robusta_cli.threats.region.states import BLANK, DELETED, Choices, States
from robusta_cli.threats.region.threat import Region, Threat

CELLS_AT_ONCE = 2**20


class _Walk(NamedTuple):
    value: np.ndarray  # (leaves, classes)
    tree_starts: np.ndarray
    branches: np.ndarray  # (branches, 3) its condition, its first leaf, and the end of its leaves
    needs: sparse.csr_array  # (leaves, conditions)
    runs: sparse.csr_array  # (conditions, states) 1 where a run that meets it starts, -1 after it


_WALKED: WeakKeyDictionary[Forest, tuple[bytes, _Walk]] = WeakKeyDictionary()


class Leaves:
    """Arrays with a column for each row of data keep the sparse products fast."""

    def __init__(self, forest: Forest, threat: Threat) -> None:
        self.forest, self.states = forest, States(forest, threat)
        layout = (self.states.feature, self.states.category, self.states.deleted)
        key, known = b"".join(each.tobytes() for each in layout), _WALKED.get(forest)
        if known is None or known[0] != key:
            known = _WALKED[forest] = key, self._walk()
        self.value, self.tree_starts, self.branches, self.needs, self.runs = known[1]

    def _walk(self) -> _Walk:
        forest = self.forest
        numbered: dict[tuple[int, int], int] = {}  # (feature, states as bits)
        leaves: list[int] = []
        paths, branches, starts = [], [], []
        tests = list(self._tests())
        children = list(zip(forest.left.tolist(), forest.right.tolist(), strict=True))
        sizes = (self.states.ends - self.states.starts).tolist()
        for root in forest.roots.tolist():
            starts.append(len(leaves))
            # A branch is visited twice: to enter it, and then to note its last leaf.
            stack: list[tuple[int, dict[int, tuple[int, int]] | None, int]] = [(root, {}, -1)]
            while stack:
                node, path, condition = stack.pop()
                if path is None:
                    branches.append((condition, node, len(leaves)))
                    continue
                if condition >= 0:
                    stack.append((len(leaves), None, condition))
                if (test := tests[node]) is None:
                    leaves.append(node)
                    paths.append([number for _, number in path.values()])
                    continue
                feature, left = test
                held = path[feature][0] if feature in path else (1 << sizes[feature] - 1) - 1
                for child, bits in zip(children[node], (held & left, held & ~left), strict=True):
                    if bits:
                        number = numbered.setdefault((feature, bits), len(numbered))
                        stack.append((child, path | {feature: (bits, number)}, number))

        first = self.states.starts.tolist()
        edges = [[first[f] + place for place in _ones(bits ^ bits << 1)] for f, bits in numbered]
        runs = _rows(edges, len(self.states))
        runs.data[1::2] = -1
        ranges = np.array(branches, np.int64).reshape(-1, 3)
        needs = _rows(paths, len(numbered))
        return _Walk(forest.value[leaves], np.array(starts, np.int64), ranges, needs, runs)

    def _tests(self) -> Iterator[tuple[int, int] | None]:
        """Yield each node's feature and the states that go left, as bits; None for a leaf."""
        forest, states = self.forest, self.states
        known: dict[tuple[int, float, bool], tuple[int, int]] = {}
        nodes = (forest.column, forest.threshold, forest.blank_left)
        for test in zip(*(values.tolist() for values in nodes), strict=True):
            column, threshold, blank_left = test
            if column >= 0 and test not in known:
                single = column < forest.width
                ones = (
                    np.array([column])
                    if single
                    else forest.sets[column - forest.width].nonzero()[0]
                )
                feature = int(states.feature[ones[0]])
                if states.category[feature]:
                    read = [*np.isin(states.columns[feature], ones), 0, 0]
                    left = sum(1 << place for place, cell in enumerate(read) if cell <= threshold)
                else:
                    size, deleted = (
                        int(states.ends[feature] - states.starts[feature]),
                        states.deleted[column],
                    )
                    left = (2 << int(states.edges[feature].searchsorted(threshold))) - 1
                    left |= bool(blank_left) << size + BLANK
                    left |= (
                        bool(blank_left if deleted != deleted else deleted <= threshold)
                        << size + DELETED
                    )
                known[test] = feature, left
            yield known.get(test)

    def batches(self, region: Region) -> Iterator[tuple[slice, Choices]]:
        size = max(1, CELLS_AT_ONCE // max(len(self.value), len(self.states)))
        for start in range(0, len(region.x), size):
            rows = slice(start, start + size)
            yield rows, Choices(self.states, region[rows])

    def met(self, among: np.ndarray) -> np.ndarray:
        """Return the conditions (conditions, rows) met by one of the states (rows, states)."""
        return self.runs @ np.cumsum(among.T[::-1], 0, np.float32)[::-1] > 0

    def missed(self, met: np.ndarray) -> np.ndarray:
        """Count the conditions (leaves, rows) of each leaf that are not met."""
        return self.needs @ (~met).astype(np.float32)

    def reachable(self, choices: Choices) -> np.ndarray:
        """Return the leaves (leaves, rows) that a row may reach, each tree taken alone."""
        reachable = self.missed(self.met(choices.open)) == 0
        if swaps := self.states.flips + self.states.deletions:
            reachable &= self.missed(self.met(choices.moves)) <= swaps
        return reachable

    def margin_bounds(self, choices: Choices, reachable: np.ndarray) -> np.ndarray:
        """Bound from above how far each wrong class (rows, classes) can lead: by the best leaf
        of each tree (Chen et al., 2019)."""
        labels, base = choices.region.labels.cpu().numpy(), self.forest.base
        bounds = base - base[labels, None]
        rows, leaves = reachable.T.nonzero()
        if len(leaves):
            trees = np.searchsorted(self.tree_starts, np.arange(len(self.value)), "right")[leaves]
            firsts = np.flatnonzero(np.diff(rows, prepend=-1) | np.diff(trees, prepend=0))
            own = self.value[leaves, labels[rows]]
            for target, values in enumerate(self.value.T):
                best = np.maximum.reduceat(values[leaves] - own, firsts)
                bounds[:, target] += best.reshape(len(labels), -1).sum(1)
        bounds[np.arange(len(labels)), labels] = -np.inf
        return bounds


def _ones(bits: int) -> Iterator[int]:
    while bits:
        lowest = bits & -bits
        yield lowest.bit_length() - 1
        bits ^= lowest


def _rows(columns: list[list[int]], width: int) -> sparse.csr_array:
    ends = np.cumsum([0, *map(len, columns)])
    places = np.array([place for row in columns for place in row], np.int64)
    return sparse.csr_array((np.ones(len(places), np.float32), places, ends), (len(columns), width))
