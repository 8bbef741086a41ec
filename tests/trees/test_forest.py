import numpy as np
import pytest

from robusta_cli.errors import DataError
from robusta_cli.store.bundle import read_bundle, write_bundle
from robusta_cli.trees.forest import Forest, Tree, scores, through_float32


def stump(column, threshold, blank_left, gain):
    arrays = [column, -1, -1], [threshold, 0, 0], [blank_left] * 3, [1, 0, 0], [2, 0, 0]
    return Tree(*map(np.array, arrays), np.array([[0, 0], [0, 0], [0, gain]]))


FOREST = Forest.join(
    [stump(0, 2.0, False, 1), stump(4, 0.5, True, 10)],
    np.array([0.5, 0]),
    np.array([[False, True, False, True]]),
)


def test_blanks_and_sets_of_levels_go_their_way_after_saving(tmp_path):
    write_bundle(tmp_path / "forest", {}, FOREST.state())
    x = np.array([[2, 0, 0, 0], [2.1, 0, 1, 0], [np.nan, 1, 0, 0], [0, 0, 0, 1]])
    found = scores(read_bundle(tmp_path / "forest")[1], x)
    assert found.tolist() == [[0.5, 0], [0.5, 1], [0.5, 11], [0.5, 10]]


def test_trees_move_to_fewer_columns_only_if_they_read_no_other():
    stumps = [stump(3, 2.0, False, 1), stump(1, 0.5, True, 10)]
    forest = Forest.join(stumps, np.zeros(2), np.zeros((0, 4), bool))
    x = np.array([[9, 0, 9, 3], [9, 1, 9, 0]])
    assert forest.on([3, 1]).scores(x[:, [3, 1]]).tolist() == [[0, 1], [0, 10]]
    assert forest.on([0, 1, 2]) is None and FOREST.on([0, 1, 2, 3]) is None


@pytest.mark.parametrize("name", ["left", "column", "roots"])
def test_damaged_trees_are_refused(name):
    damaged = getattr(FOREST, name).copy()
    damaged[0] = 0 if name == "left" else 9
    with pytest.raises(DataError, match="damaged"):
        Forest.from_state(FOREST.state() | {name: damaged})


@pytest.mark.parametrize("strict", [False, True])
def test_a_float32_comparison_is_moved_to_its_exact_float64_edge(strict):
    drawn = np.random.default_rng(0).normal(size=200)
    thresholds = np.concatenate([drawn, drawn.astype(np.float32), [0, 1, 2**24 + 1]])
    edge, compare = through_float32(thresholds, strict), np.less if strict else np.less_equal
    assert compare(edge.astype(np.float32), thresholds).all()
    assert not compare(np.nextafter(edge, np.inf).astype(np.float32), thresholds).any()
