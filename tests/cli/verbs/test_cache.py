import json

LASSO = "method=lasso k=3 protocol.epochs=3"


def test_cache_lists_shows_and_removes(robusta):
    run = robusta.json(f"train {LASSO}")["run"]
    (entry,) = robusta.json("cache list stage=selection")["entries"]
    assert (entry["key"], entry["what"]) == (run, "lasso spambase")
    shown = json.loads(robusta(f"cache show {run[:8]}"))
    assert shown["format"] == 1 and shown["manifest"]["config"]["k"] == 3
    assert "torch" in shown["manifest"]["versions"]
    robusta(f"cache remove {run}")
    assert "names 0" in robusta.error(f"evaluate run={run}")
    assert not robusta.json(f"train {LASSO}")["cached"]
    robusta("cache remove all")
    assert robusta.json("cache")["entries"] == []
