"""The keys of the command and of `RobustaClassifier`."""

import pytest

from robusta_cli.select.settings import SelectSettings


def test_keys_change_the_defaults_for_a_table():
    plain = SelectSettings.from_keys({})
    assert (plain.model.name, plain.model.steps, plain.attack.name) == ("robust_trees", 500, "pgd")
    assert plain.ranked and plain.dial and plain.any_model and plain.any_columns

    keys = {"dqn.rate": "1/4", "dqn": "steady", "model.clean_weight": "0.2", "model": "svm"}
    changed = SelectSettings.from_keys(keys | {"threat": "deletion", "plus.pruning": "1,2"})
    assert (changed.dqn.rate, changed.dqn.dueling, changed.plus.pruning) == (0.25, True, (1, 2))
    assert (changed.method.name, changed.attack.name) == ("robusta_plus", "worst")
    assert changed.any_columns and not (changed.dial or changed.any_model or changed.ranked)
    assert SelectSettings.from_keys({"method": "lasso_classes"}).lasso.target == "classes"
    assert SelectSettings.from_keys({}) == plain  # the files' values have not been changed


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("max_clean_los=1", "Did you mean max_clean_loss?"),
        ("clean_weight=1", "Did you mean model.clean_weight?"),
        ("trget=y", "Did you mean target?"),
        ("dataset=mnist", "Unknown key 'dataset'"),
        ("any_model=false", "Unknown key 'any_model'"),
        ("method=laso", "Did you mean 'lasso'?"),
        ("model=lightgbm", "Choose from robust_trees, standard"),
        ("threat=deleton", "threat=deleton is unknown"),
        ("threat=deletion attack=pgd", "attack=pgd does not search threat=deletion"),
        ("model.steps=0", "model.steps=0: should be greater"),
        ("fpr=2", "fpr=2: should be less than 1"),
        ("k=null eps=null", "Add out=DIR"),
    ],
)
def test_a_bad_key_is_named_before_the_table_is_read(robusta, keys, message):
    assert message in robusta.error(f"select absent.csv {keys}")
