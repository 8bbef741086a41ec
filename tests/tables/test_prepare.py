import json

import numpy as np
import pandas as pd
import pytest

from robusta_cli.errors import DataError
from robusta_cli.tables.encoding import Encoding
from robusta_cli.tables.prepare import prepare
from robusta_cli.tables.read.options import TableOptions
from robusta_cli.tables.schema import MAX_LEVELS, Schema, number_feature

ROWS = 200
DAYS = pd.date_range("2024-01-01", periods=ROWS)


@pytest.fixture
def mail():
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "bytes": rng.choice(10**6, ROWS, replace=False),
            "label": rng.permutation(["ham"] * 150 + ["spam"] * 50),
            "rate": rng.normal(size=ROWS),
            "kind": rng.choice(["1", "2", "none", "tcp"], ROWS),
            "flag": rng.choice([-1, 1], ROWS),
        }
    )


def prepared(frame, seed=0, **options):
    return prepare(frame, TableOptions(**{"target": "label", **options}), seed)


def all_parts(result):
    return [*(result.train[part] for part in result.parts), result.test]


def noted(result, text):
    return any(text in note for note in result.notes)


def test_useless_columns_are_set_aside_with_a_reason(mail):
    useless = {
        "userId": (mail["bytes"] * 7, "an id"),
        "counter": (range(ROWS), "an id"),
        "hash": ([f"x{i}y" for i in range(ROWS)], "an id"),
        "body": ([f"dear customer {i}" for i in range(ROWS)], "free text"),
        "day": (DAYS.strftime("%d/%m/%Y"), "splits the rows"),
        "same": (3, "constant"),
        "blank": (None, "empty"),
        "copy": (mail["rate"], "a duplicate of 'rate'"),
    }
    frame = mail.assign(**{name: values for name, (values, _) in useless.items()})
    result = prepared(frame)
    assert result.table.schema.names == ["bytes", "rate", "kind", "flag"]
    reasons = {name: reason.partition(";")[0] for name, reason in result.ignored.items()}
    for name, (_, reason) in useless.items():
        assert reasons[name].startswith(reason), name
    assert result.notes == ["The test rows are the latest by 'day'; see time=."]
    kept = prepared(frame, keep="copy", numeric="counter")
    assert kept.table.schema.names == ["bytes", "kind", "flag", "counter", "copy"]
    assert kept.keep == [4]


def test_columns_go_by_name_position_or_last(mail):
    frame = mail.rename(columns={"rate": "rate, net"})
    result = prepared(frame, target="2", drop="rate, net,last", keep="KIND")
    assert (result.target, result.table.schema.names, result.keep) == (
        "label",
        ["bytes", "kind"],
        [1],
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": None}, "with target="),
        ({"target": "lable"}, "Did you mean 'label'"),
        ({"target": "0"}, "from 1 to 5"),
        ({"target": "rate"}, "'rate' is continuous"),
        ({"target": "bytes"}, "'bytes' is continuous"),
        ({"drop": "label"}, "cannot be in both"),
        ({"drop": "1,3,4,5"}, "No column is left"),
        ({"group": "flag"}, "too few different groups"),
        ({"numeric": "kind"}, "'tcp' is not a number"),
    ],
)
def test_unusable_options_are_explained(mail, options, message):
    with pytest.raises(DataError, match=message):
        prepared(mail, **options)


def test_a_frames_own_categories_stay_categories(mail):
    frame = mail.assign(
        rate=pd.cut(mail["rate"], [-9, 0, 9]), bytes=pd.Categorical(mail["bytes"] % 3)
    )
    levels = [feature.levels for feature in prepared(frame).table.schema.features]
    assert levels[:2] == [("0", "1", "2"), ("(-9, 0]", "(0, 9]")]


def test_a_stray_word_among_numbers_is_refused(mail):
    frame = mail.astype({"rate": object})
    frame.loc[9, "rate"] = "about 3"
    with pytest.raises(DataError, match=r"'rate'.*row 10: 'about 3'.*missing="):
        prepared(frame)
    assert np.flatnonzero(
        prepared(frame, missing="about 3").table.given.frame["rate"].isna()
    ).tolist() == [9]


def test_labels_are_merged_and_unusable_rows_left_out(mail):
    mail.loc[mail.index[mail["label"] == "ham"][:5], "label"] = [" HAM", "Ham.", None, "odd", "odd"]
    result = prepared(mail)
    assert (result.rows, result.classes) == (ROWS, {"ham": 147, "odd": 2, "spam": 50})
    assert result.table.labels == ["ham", "spam"]
    assert (
        result.table.given.frame["rate"][result.table.y == 1].tolist()
        == mail["rate"][mail["label"] == "spam"].tolist()
    )
    assert (
        noted(result, "'HAM'") and noted(result, "'odd' (2)") and noted(result, "without a label")
    )


def test_blank_labels_are_announced_first_and_can_be_a_class(mail):
    frame = mail.assign(label=["dos"] * 20 + ["scan"] * 20 + [None] * 160)
    result = prepared(frame)
    assert result.warnings == result.notes[:1]
    assert "160 of 200" in result.notes[0] and "blank_class=" in result.notes[0]
    assert prepared(frame, blank_class="normal").classes == {"dos": 20, "normal": 160, "scan": 20}
    with pytest.raises(DataError, match=r"two classes.*blank_class="):
        prepared(frame.replace("scan", "dos"))


def test_row_names_and_log_times_are_no_features(mail):
    extra = {"row.names": np.arange(ROWS) * 2, "ts": 1.7e9 + np.arange(ROWS) / 3}
    assert list(prepared(mail.assign(**extra)).ignored) == list(extra)


@pytest.mark.parametrize("corner", ["gene,", ""])
@pytest.mark.parametrize("place", [0, 20])
def test_a_table_on_its_side_is_refused_with_the_remedy(saved, corner, place):
    lines = [f"G{i}," + ",".join(str(i * j % 7 + 0.5) for j in range(12)) for i in range(20)]
    lines.insert(place, "class" + ",ill,well" * 6)
    path = saved(corner + ",".join(f"S{j}" for j in range(12)) + "\n" + "\n".join(lines))
    with pytest.raises(DataError, match="transpose=true"):
        prepare(path, TableOptions(target="class"))
    result = prepare(path, TableOptions(target="class", transpose=True))
    assert result.classes == {"ill": 6, "well": 6}


def test_too_many_classes_are_refused():
    frame = pd.DataFrame({"a": np.arange(5005) / 7, "label": [f"c{i // 5}" for i in range(5005)]})
    with pytest.raises(DataError, match="1,001 classes, and the limit is 1,000"):
        prepared(frame)


def test_a_frames_groups_and_rows_are_followed_past_unusable_rows(mail):
    mail.loc[3], mail.loc[7, "label"] = None, None
    groups = np.arange(ROWS) % 25
    result = prepare(mail, TableOptions(target="label"), groups=groups)
    assert result.source_rows.tolist() == [row for row in range(ROWS) if row not in (3, 7)]
    assert sum(len(set(groups[result.source_rows[part]])) for part in all_parts(result)) == 25
    assert result.table.given.as_typed([6, 0])["rate"].tolist() == mail["rate"][[8, 0]].tolist()


def test_only_columns_that_give_the_label_away_are_flagged(mail):
    spam = mail["label"] == "spam"
    frame = mail.assign(
        score=spam * 10 + mail["rate"],
        folder=mail["label"] + mail["kind"],
        hint=spam * 2 + mail["rate"],
    )
    assert "'score', 'folder' alone" in prepared(frame).warnings[0]


@pytest.mark.parametrize("seed", range(5))
def test_splits_are_stratified_and_keep_duplicates_together(mail, seed):
    crowd = mail[mail["label"] == "ham"].iloc[[0] * 100]
    result = prepared(pd.concat([mail, mail[:100], crowd]), seed)
    parts = all_parts(result)
    assert sorted(np.concatenate(parts)) == list(range(400))
    assert sum(result.table.given.frame["bytes"].iloc[part].nunique() for part in parts) == ROWS
    for label in (0, 1):
        shares = [
            (result.table.y[part] == label).sum() / (result.table.y == label).sum()
            for part in parts
        ]
        assert shares == pytest.approx([0.56, 0.16, 0.08, 0.2], abs=0.03)


@pytest.mark.parametrize("seed", range(5))
def test_no_repeated_row_makes_up_much_of_a_score(seed):
    """Each crowd is 4% of its class, and would be a fifth of that class's test rows."""
    values = np.r_[np.arange(1600), np.repeat([-1, -2, -3, -4, -5, -6, -7, -8, -9, -10], 40)]
    result = prepared(pd.DataFrame({"x": values / 7, "label": values % 2}), seed)
    assert [(values[part] < 0).sum() for part in all_parts(result)] == [400, 0, 0, 0]
    assert len(result.test) == pytest.approx(400, abs=2)


@pytest.mark.parametrize("time", [None, "day"])
def test_a_table_of_few_distinct_rows_is_still_split_with_a_warning(mail, time):
    result = prepared(mail[["flag", "kind", "label"]].assign(day=DAYS), time=time)
    assert len(result.test) == 40
    assert noted(result, "cannot be kept on one side")


def test_a_group_stays_in_one_part(mail):
    senders = np.arange(ROWS) % 25
    result = prepared(mail.assign(sender=[f"{10**18 + i}" for i in senders]), group="sender")
    assert sum(len(set(senders[part])) for part in all_parts(result)) == 25
    assert "sender" in result.ignored


@pytest.mark.parametrize("form", ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%y %H:%M", "%d %b %Y", "%Y%m%d"])
def test_the_latest_rows_are_the_test(mail, form):
    result = prepared(mail.assign(day=DAYS[::-1].strftime(form)), time="day")
    spans = [(part.min(), part.max()) for part in all_parts(result)]
    assert spans == [(88, 199), (56, 87), (40, 55), (0, 39)]


def test_late_copies_of_early_rows_are_not_scored_on(mail):
    frame = pd.concat([mail[:190], mail[:10]]).assign(day=DAYS)
    assert prepared(frame, time="day").test.tolist() == list(range(160, 190))


def test_dates_that_read_both_ways_need_an_option(mail):
    frame = mail.assign(day=[f"{1 + i % 10}/{10 - i % 10}/2024" for i in range(ROWS)])
    with pytest.raises(DataError, match="dates=dmy or dates=mdy"):
        prepared(frame, time="day")
    assert set(prepared(frame, time="day", dates="dmy").test % 10) == {0, 1}
    assert set(prepared(frame, time="day", dates="mdy").test % 10) == {8, 9}


def test_a_test_file_is_the_test_and_is_not_fitted_on(mail, tmp_path):
    test = mail[:20].assign(rate=1e6, kind="udp", label=["SPAM"] * 19 + ["new"])
    test[test.columns[::-1]].to_csv(tmp_path / "test.csv", index=False, sep=";")
    result = prepared(mail, test=tmp_path / "test.csv")
    assert result.train.tolist() == list(range(ROWS))
    assert result.table.y[result.test].tolist() == [1] * 19
    assert result.table.schema.features[1].maximum == mail["rate"].max()
    assert np.isnan(result.table.values[result.test]).sum(0).tolist() == [0, 0, 19, 0]
    assert noted(result, "'new'")


def test_the_schema_is_fitted_on_training_rows(mail):
    result = prepared(mail)
    low, center, high = np.quantile(mail["rate"][result.train], [0.25, 0.5, 0.75])
    assert Encoding(result.table.schema).feature.tolist() == [0, 1, 2, 2, 2, 2, 3, 3]
    saved = json.loads(json.dumps(result.table.schema.subset([3, 1, 2]).to_json()))
    new = pd.DataFrame({"kind": [1.0, "TCP", "?"], "rate": ["5", None, 5], "flag": ["1.0", -1, 0]})
    five = np.arcsinh((5 - center) / (high - low))
    expected = [[0, 1, five, 1, 0, 0, 0], [1, 0, 0, 0, 0, 0, 1], [0, 0, five, 0, 0, 0, 0]]
    schema = Schema.from_json(saved)
    values = schema.values(new)
    np.testing.assert_equal(values, [[1, 5, 0], [0, np.nan, 3], [np.nan, 5, np.nan]])
    np.testing.assert_allclose(Encoding(schema).scaled(values), expected, rtol=1e-6)
    with pytest.raises(DataError, match="missing: 'flag', 'kind'"):
        schema.values(new[["rate"]])
    with pytest.raises(DataError, match="damaged"):
        Schema.from_json(saved | {"features": [{"name": "a"}]})


def test_a_sparse_column_takes_the_spread_of_its_other_values():
    x = np.zeros((100, 3))
    x[:5, 0], x[:5, 1] = [10, 20, 30, 40, 50], 7
    assert [number_feature("x", column).scale for column in x.T] == [20, 7, 1]


def test_a_level_is_kept_if_it_has_enough_rows():
    shops = [f"s{i}" for i in range(3000)] * 5
    addresses = [f"user{i}@example.invalid" for i in range(300)]
    (feature,) = Schema.fit(pd.DataFrame({"shop": shops + addresses})).features
    assert set(feature.levels) == set(shops) and feature.pooled
    assert feature.unknown == pytest.approx(300 / 15_300)
    (few,) = Schema.fit(pd.DataFrame({"plan": ["a"] * 9 + ["b"]})).features
    assert few.levels == ("a", "b") and not few.lacks_levels


def test_a_network_gets_the_commonest_levels_under_the_same_codes():
    shops = np.repeat(np.arange(150), [10] * 50 + [60] * 100)
    frame = pd.DataFrame({"shop": [f"s{i}" for i in shops], "x": np.sin(np.arange(len(shops)))})
    wide = prepare(frame.assign(y=shops % 2), TableOptions(target="y"))
    narrow = wide.narrowed()
    assert wide.table.schema.features[0].width > 140
    assert set(narrow.table.schema.features[0].levels) == {f"s{i}" for i in range(50, 150)}
    expected = np.where(shops < 50, np.nan, wide.table.values[:, 0])
    np.testing.assert_array_equal(narrow.table.values[:, 0], expected)
    encoding = Encoding(narrow.table.schema)
    assert len(encoding.feature) == MAX_LEVELS + 1
    assert (encoding.inputs(wide.table.values) == encoding.inputs(narrow.table.values)).all()


@pytest.mark.parametrize("typo", ["2.50.", "1..5", "2,5,0", "3-4", "1.5e", "l.5", "3 4"])
@pytest.mark.parametrize("row", [0, 136])
def test_a_typo_in_one_number_is_named_with_its_row_and_the_key(mail, typo, row):
    frame = mail.round(2).astype({"rate": str})
    frame.loc[row, "rate"] = typo
    with pytest.raises(DataError, match=rf"'rate', data row {row + 1}: '{typo}'.*missing="):
        prepared(frame)
    assert np.isnan(prepared(frame, missing=(typo,)).table.values[:, 1]).sum() == 1


def test_classes_that_were_left_out_are_a_warning(mail):
    mail.loc[:1, "label"] = "phish"
    assert "'phish' (2)" in prepared(mail).warnings[0]


@pytest.mark.parametrize(("tick", "level"), [("Y", "Y"), (1, "1"), (2.5, "2.5"), (True, "true")])
def test_one_value_among_blanks_is_a_category(mail, tick, level):
    ticked = np.arange(ROWS) % 3 == 0
    table = prepared(mail.assign(box=[tick if row else None for row in ticked])).table
    assert table.schema.features[-1].levels == (level,)
    np.testing.assert_equal(table.values[:, -1], np.where(ticked, 0, np.nan))


@pytest.mark.parametrize(
    ("cells", "options", "codes"),
    [
        (["ShADadFf", "ShAdaDfF", "other"], {}, [0, 1, 2]),
        (["new york", " New  York", "NEW YORK "], {}, [0, 0, 0]),
        (["a b", "ab", "ab."], {}, [0, 1, 2]),
        (["1.1", "1.10", "beta"], {}, [0, 1, 2]),
        (["TRUE", "true", "no"], {}, [0, 0, 1]),
        (["007", "7", "7.0"], {"categorical": "c"}, [0, 1, 2]),
        (["True", "true", " true"], {"categorical": "c"}, [0, 1, 2]),
    ],
)
def test_levels_are_one_only_if_they_are_one_word(mail, saved, cells, options, codes):
    frame = mail.assign(c=np.resize(cells, ROWS))
    table = prepared(saved(frame.to_csv(index=False)), **options).table
    assert pd.factorize(table.values[:3, -1])[0].tolist() == codes
    stored = Schema.from_json(json.loads(json.dumps(table.schema.to_json()))).features[-1]
    assert list(map(stored.code, cells)) == table.values[:3, -1].tolist()
    assert sorted(sum(stored.spellings, ())) == sorted(cells)
