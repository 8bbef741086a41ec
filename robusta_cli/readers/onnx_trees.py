"""ONNX's two operators for trees: TreeEnsembleClassifier, and TreeEnsemble of ai.onnx.ml 5."""

from typing import Any

import numpy as np

from robusta_cli.readers.insides import Codes, Trees, Unreadable, check_size
from robusta_cli.readers.onnx_sessions import attributes
from robusta_cli.trees.forest import Forest, through_float32

_MODES = np.array(["LEQ", "LT", "GTE", "GT", "EQ", "NEQ", "MEMBER"])  # as TreeEnsemble numbers them
_TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT")
_AVERAGE, _SUM = 0, 1


def read(node: Any, single: bool) -> tuple[Trees, str]:
    """Return the trees, on inputs in float32 if `single`, and their post_transform."""
    keys = attributes(node)
    if node.op_type == "TreeEnsemble":
        return _ensemble(keys, single), _TRANSFORMS[keys.get("post_transform", 0)]
    return _classifier(keys, single), keys.get("post_transform", "NONE")


def _classifier(keys: dict[str, Any], single: bool) -> Trees:
    modes = np.array([mode.removeprefix("BRANCH_") for mode in keys["nodes_modes"]])
    classes = len(keys.get("classlabels_int64s") or keys["classlabels_strings"])
    check_size(len(modes), classes)
    owners = keys["nodes_treeids"]
    row_of = {key: row for row, key in enumerate(zip(owners, keys["nodes_nodeids"], strict=True))}

    def rows(trees: list[int], nodes: list[int]) -> np.ndarray:
        return np.array([row_of.get(key, 0) for key in zip(trees, nodes, strict=True)])

    # Of two classes, only one may be scored. That sum is a margin, or a share if never negative.
    lone, given = classes == 2 and len(set(keys["class_ids"])) == 1, keys.get("base_values", [])
    share, transform = min(keys["class_weights"]) >= 0, keys.get("post_transform", "NONE")
    if classes == 2 and not (lone and share == (transform == "NONE") and len(given) <= 1):
        raise Unreadable("Its trees score two classes in a way that runtimes disagree on.")
    value, base = np.zeros((len(modes), classes)), np.zeros(classes)
    leaves = rows(keys["class_treeids"], keys["class_nodeids"])
    scored = np.ones_like(leaves) if lone else np.array(keys["class_ids"])
    np.add.at(value.ravel(), leaves * classes + scored, keys["class_weights"])
    base[classes - len(given) :] = given
    sides = np.array([rows(owners, keys[f"nodes_{side}nodeids"]) for side in ("true", "false")])
    roots = np.sort(np.unique(owners, return_index=True)[1])
    return _trees(keys, modes, keys["nodes_values"], roots, sides, value, base, {}, single)


def _ensemble(keys: dict[str, Any], single: bool) -> Trees:
    """The splits are numbered first, and then the leaves."""
    splits, weights = len(keys["nodes_modes"]), np.array(keys["leaf_weights"])
    roots, scored = np.array(keys["tree_roots"]), keys["n_targets"]
    check_size(splits + len(weights), classes := max(2, scored))
    if (aggregate := keys.get("aggregate_function", _SUM)) not in (_SUM, _AVERAGE):
        raise Unreadable("Its trees give their least or greatest leaf. A sum could be read.")
    modes = np.concatenate([_MODES[keys["nodes_modes"]], ["LEAF"] * len(weights)])
    value = weights[:, None] * np.eye(classes)[-scored:][keys["leaf_targetids"]]
    value = np.pad(value, ((splits, 0), (0, 0))) / (len(roots) if aggregate == _AVERAGE else 1)
    sides = np.array(
        [
            np.add(keys[f"nodes_{side}nodeids"], splits * np.array(keys[f"nodes_{side}leafs"]))
            for side in ("true", "false")
        ]
    )
    members = np.array(keys.get("membership_values", []))  # each set ends with a NaN
    sets = np.split(members, np.flatnonzero(np.isnan(members)) + 1)
    pairs = zip(np.flatnonzero(modes == "MEMBER").tolist(), sets, strict=False)
    codes = {node: frozenset(each[~np.isnan(each)].tolist()) for node, each in pairs}
    edges, base = keys["nodes_splits"], np.zeros(classes)
    return _trees(keys, modes, edges, roots, sides, value, base, codes, single)


def _trees(
    keys: dict[str, Any],
    modes: np.ndarray,
    written: list[float],
    roots: np.ndarray,
    sides: np.ndarray,
    value: np.ndarray,
    base: np.ndarray,
    codes: Codes,
    single: bool,
) -> Trees:
    """`sides` are where a test that holds leads, and one that fails, as it does for a blank."""

    def padded(values: Any) -> np.ndarray:
        values = np.asarray(values)
        return np.pad(values, [(0, 0)] * (values.ndim - 1) + [(0, len(modes) - values.shape[-1])])

    if "NEQ" in modes:
        raise Unreadable("Its trees test for inequality. Other tests could be read.")
    edges, strict = padded(written), np.isin(modes, ("LT", "GTE"))
    codes = codes | {int(at): frozenset({edges[at].item()}) for at in np.flatnonzero(modes == "EQ")}
    if single:
        edges = np.where(strict, through_float32(edges, strict=True), through_float32(edges))
    else:
        edges = np.where(strict, np.nextafter(edges, -np.inf), edges)
    above, sides = np.isin(modes, ("GT", "GTE")), padded(sides)
    blank_holds = padded(keys.get("nodes_missing_value_tracks_true") or [0]).astype(bool)
    column = np.where(modes == "LEAF", -1, padded(keys["nodes_featureids"]))
    left, right = np.where(above, sides[::-1], sides)
    no_sets = np.zeros((0, column.max() + 1), bool)
    forest = Forest(roots, column, edges, blank_holds ^ above, left, right, value, base, no_sets)
    return Trees.of(forest, codes, inputs=np.asarray, single=True)
