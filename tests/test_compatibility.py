"""What was released keeps working. Never regenerate `format1/`."""

import inspect
import json
import shutil
from pathlib import Path

import pytest

import robusta_cli
from robusta_cli.cli.config import groups, known_keys
from robusta_cli.store.store import Store

FORMAT_1 = Path(__file__).parent / "format1"
RELEASED = json.loads((FORMAT_1 / "interface.json").read_text())


@pytest.mark.parametrize(("name", "parameters"), RELEASED["api"].items())
def test_public_names_and_their_arguments(name, parameters):
    assert name in robusta_cli.__all__
    if parameters:
        assert (
            list(inspect.signature(getattr(robusta_cli, name)).parameters)[: len(parameters)]
            == parameters
        )


def test_config_keys_and_choices():
    assert set(RELEASED["keys"]) <= set(known_keys({}))
    assert all(
        set(choices) <= set(groups()[group]) for group, choices in RELEASED["groups"].items()
    )


@pytest.mark.slow
@pytest.mark.parametrize("line", RELEASED["json"])
def test_the_verbs_json_keys(robusta, line):
    shutil.copytree(FORMAT_1, ".", dirs_exist_ok=True)
    assert set(RELEASED["json"][line]) <= robusta.json(line).keys()


def test_a_format_1_store_opens_whole(robusta):
    shutil.copytree(FORMAT_1 / "store", "store")
    store = Store()
    entries = {folder.parent.name: store.read(folder) for folder in store.folders()}
    assert robusta.json("cache stage=selection")["entries"][0]["what"] == "lasso spambase"
    assert entries["selection"].value["names"] == RELEASED["selected"]
    assert entries["networks"].value["networks"][0]["layers"][0]["weight"].shape == (8, 2)
    assert len(entries["evaluation"].value["white_box"]) == 3
    run = entries["selection"].manifest["key"]
    assert robusta.json(f"evaluate run={run}")["features"] == entries["selection"].value["features"]


def test_a_format_1_export_predicts_as_it_did(robusta):
    found = robusta.json("predict", FORMAT_1 / "export", FORMAT_1 / "table.csv")
    assert found["predictions"] == RELEASED["predicted"]["predictions"]
    assert found["scores"] == pytest.approx(RELEASED["predicted"]["scores"], abs=2e-4)


def test_a_format_1_record_is_drawn(robusta):
    robusta("tables out=drawn", f"from={FORMAT_1}")
    assert Path("drawn/tables/table09.csv").read_text().splitlines()[1] == RELEASED["table09"]
