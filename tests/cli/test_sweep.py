from pathlib import Path

import pytest

from robusta_cli.cli.sweep import choices


@pytest.mark.slow
@pytest.mark.parametrize("launch", ["jobs=1", "jobs=2", "launcher=submitit_local"])
def test_a_sweep_shares_the_store_and_a_failure_hides_nothing(robusta, launch):
    runs = robusta.json(f"train method=random -m k=0,2 seed=range(1,2) {launch}", code=1)["runs"]
    assert "k=0: should be" in runs[0]["error"]
    alone = robusta.json("train method=random k=2 seed=1")
    assert alone["cached"] and alone["features"] == runs[1]["features"]
    assert not list(Path("store").rglob("*.pkl"))


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("range(0,6,2)", ["0", "2", "4"]),
        ("choice(a, b)", ["a", "b"]),
        ("8/255,1e-1", ["8/255", "1e-1"]),
        ("[4,7],[3,8]", ["[4,7]", "[3,8]"]),
        ("a b.yaml,données (1).yaml,bob's.yaml", ["a b.yaml", "données (1).yaml", "bob's.yaml"]),
        (
            "C:\\x\\a.yaml,${x}=1.yaml,[old] 007.yaml",
            ["C:\\x\\a.yaml", "${x}=1.yaml", "[old] 007.yaml"],
        ),
        ("'a,b.yaml',c.yaml", ["a,b.yaml", "c.yaml"]),
        ("here, with a comma.yaml", ["here, with a comma.yaml"]),
    ],
)
def test_values_and_odd_file_names_come_through_as_typed(value, expected):
    Path("here, with a comma.yaml").touch()
    assert choices(value) == expected


def test_a_sweep_past_the_limit_is_refused_at_once(robusta):
    assert "10,000 runs" in robusta.error("train -m seed=range(0,1000000000000)")
    assert "a sweep takes" in robusta.error("train -m eps=interval(0,1)")
