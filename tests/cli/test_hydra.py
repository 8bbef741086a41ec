"""What a user of Hydra is used to, and the folder that a run leaves."""

import errno
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import yaml
from hydra.core.hydra_config import HydraConfig

from robusta_cli import load_run

MANUAL = Path(__file__).parents[2] / "docs" / "experiments.md"
AGENT = "train dataset=digits dataset.rows=300 protocol.epochs=2 k=4 dqn.steps=130 search.c=1"


def write_experiment(text):
    Path("conf/experiment").mkdir(parents=True)
    Path("conf/experiment/mine.yaml").write_text(f"# @package _global_\n{text}")


def test_cfg_shows_the_composed_config_and_runs_nothing(robusta):
    config = yaml.safe_load(robusta("train dataset=mnist dqn.steps=7 --cfg job"))
    assert config["dataset"]["name"] == "mnist"
    assert config["dqn"]["steps"] == 7
    assert not Path("outputs").exists()
    assert not HydraConfig.initialized()  # or later paths would start from this folder


@pytest.mark.slow
def test_info_lists_the_defaults():
    words = ["-m", "robusta_cli", "evaluate", "dataset=isolet", "--info", "defaults"]
    # In a process of its own, since that flag takes over the root logger.
    assert "dataset/isolet" in subprocess.check_output([sys.executable, *words], text=True)


def test_an_experiment_of_ones_own_may_interpolate(robusta):
    write_experiment("defaults:\n  - override /method: random\nseed: 3\nk: ${seed}\n")
    run = robusta.json("train --config-dir conf experiment=mine")
    assert run["method"] == "random"
    assert len(run["features"]) == 3
    judged = robusta.json("evaluate --config-dir conf experiment=mine protocol.epochs=1")
    assert judged["run"] == run["run"]


def test_a_misspelt_key_in_an_experiment_is_an_error(robusta):
    write_experiment("epss: 0.1\n")
    assert "Did you mean eps?" in robusta.error("train --config-dir conf experiment=mine")


def test_a_run_leaves_its_folder_cached_or_not(robusta):
    runs = [robusta.json(f"train method=random k=3 hydra.run.dir={name}") for name in "ab"]
    assert [run["cached"] for run in runs] == [False, True]
    for name in ("a", "b", runs[0]["run"][:8]):
        assert load_run(name).features == runs[0]["features"]
        assert load_run(name).config["k"] == 3
    assert yaml.safe_load(Path("b/.hydra/config.yaml").read_text())["k"] == 3


def test_a_read_only_folder_still_gets_its_answer(robusta, monkeypatch):
    mkdir = os.mkdir

    def refusing(path, *arguments):  # root may write anywhere, so permissions would show nothing
        if str(path).startswith("outputs"):
            raise OSError(errno.EROFS, "Read-only file system", str(path))
        mkdir(path, *arguments)

    monkeypatch.setattr(os, "mkdir", refusing)
    monkeypatch.setattr("tempfile.tempdir", str(Path.cwd()))
    run = robusta.json("train method=random k=3")
    assert load_run(run["folder"]).features == run["features"]
    assert "Read-only" in robusta.err


@pytest.mark.slow
def test_the_state_and_the_q_network_follow_the_queues(robusta):
    Path("spread.py").write_text("def scores(x, labels):\n    return x.std(0)\n")
    folder = robusta.json(AGENT, "search.queues=[f,spread.scores]")["folder"]
    run = load_run(folder)
    assert run.q_network(torch.zeros(5, 3 + 2 * 2)).shape == (5, 2)
    assert set(run.history.action) == {0, 1}
    assert len(run.history) == 130
    assert run.history.reward.sum() > 0
    assert Path(folder, "search.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
def test_a_cached_run_needs_no_torch(robusta):
    robusta(AGENT)
    program = (
        "import sys; from robusta_cli.cli.main import main;"
        f"assert main({AGENT.split()}) == 0; assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.slow
def test_the_manuals_walk_through(robusta):
    blocks = dict(reversed(re.findall(r"```(\w+)\n(.*?)```", MANUAL.read_text(), re.DOTALL)))
    Path("conf/experiment").mkdir(parents=True)
    Path("conf/experiment/ig.yaml").write_text(blocks["yaml"])
    command = blocks["sh"].replace("\\\n", "").replace('"', "").removeprefix("robusta")
    table = robusta(command, "dqn.steps=120", "protocol.epochs=2", "jobs=1")
    assert len(re.findall(r"\[mi,tree,f.*\] +3 ", table)) == 2
    exec(blocks["python"], {})
    assert Path("reward.png").stat().st_size > 5000


def test_a_plug_in_brings_its_own_yaml_and_settings(robusta):
    Path("conf/method").mkdir(parents=True)
    Path("conf/method/stride.yaml").write_text("_target_: strides.select\nstep: 2\n")
    Path("strides.py").write_text("def select(*_, step):\n    return [0, step, 2 * step]\n")
    line = "train --config-dir conf method=stride"
    assert robusta.json(line)["features"] == [0, 2, 4]
    assert robusta.json(line, "method.step=5")["features"] == [0, 5, 10]
