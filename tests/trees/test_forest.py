import numpy as np
import pytest

from robusta_cli.errors import DataError
from robusta_cli.store.bundle import read_bundle, write_bundle
from robusta_cli.trees.forest import Forest, through_float32

# A number over 2 or blank scores 1 for the second class, and so do the levels 0 and 2, tenfold.
FOREST = Forest(
    roots=np.array([0, 3]),
    feature=np.array([3, -1, -1, 1, -1, -1]),
    threshold=np.array([2.0, 0, 0, 0, 0, 0]),
    level_set=np.array([-1, -1, -1, 0, -1, -1]),
    blank_left=np.array([False, False, False, True, False, False]),
    left=np.array([1, 0, 0, 4, 0, 0]),
    right=np.array([2, 0, 0, 5, 0, 0]),
    value=np.array([[0.0, 0], [0, 0], [0, 1], [0, 0], [0, 0], [0, 10]]),
    base=np.array([0.5, 0]),
    sets=np.array([[False, True, False]]),
)
VALUES = np.array([[9, 1, 9, 2], [9, np.nan, 9, 2.1], [9, 0, 9, np.nan], [9, 2, 9, 0]])
SCORES = [[0.5, 0], [0.5, 1], [0.5, 11], [0.5, 10]]


def test_blanks_and_sets_of_levels_go_their_way_after_saving(tmp_path):
    write_bundle(tmp_path / "forest", {}, FOREST.state())
    forest = Forest.from_state(read_bundle(tmp_path / "forest")[1])
    assert forest.scores(VALUES).tolist() == SCORES


def test_trees_move_to_fewer_features_only_if_they_read_no_other():
    assert FOREST.on([3, 1]).scores(VALUES[:, [3, 1]]).tolist() == SCORES
    assert FOREST.on([0, 1, 2]) is None


@pytest.mark.parametrize("name", ["left", "level_set", "roots"])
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
