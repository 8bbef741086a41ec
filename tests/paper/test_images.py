"""The path through two backbones, on drawn images and networks of one layer."""

from dataclasses import replace

import numpy as np
import pytest
import torch
import torchvision
from torch import nn

from robusta_cli.attacks import build, run_attack
from robusta_cli.attacks.victim import Victim
from robusta_cli.classifiers import adversarial
from robusta_cli.classifiers.base import Pixels, Task
from robusta_cli.classifiers.tensors import generator, seeded
from robusta_cli.cli.config import experiment_of
from robusta_cli.evaluation.measure import measure
from robusta_cli.paper import backbones as resnet
from robusta_cli.paper import images, problems, stages
from robusta_cli.paper.backbones.files import load_weights
from robusta_cli.paper.backbones.training import train_backbone
from robusta_cli.paper.data import SOURCES, Dataset, Source
from robusta_cli.paper.workspace import Workspace
from robusta_cli.problem import CPU, Rows
from robusta_cli.progress import Progress
from robusta_cli.settings.classifier import AttackSettings, ModelSettings
from robusta_cli.store.store import Store, StoredCheckpoint

SCALING = ((0.5,) * 3, (0.25,) * 3)
WIDTH = 6


def tiny_net(num_classes):
    net = nn.Module()
    net.conv1, net.bn1 = nn.Conv2d(3, WIDTH, 7, stride=4, bias=False), nn.BatchNorm2d(WIDTH)
    net.relu, net.avgpool, net.fc = (
        nn.ReLU(),
        nn.AdaptiveAvgPool2d(1),
        nn.Linear(WIDTH, num_classes),
    )
    return net


def tinted(count, seed):
    """Noise, with the colour channel of its class a little brighter."""
    rng = np.random.default_rng(seed)
    y = rng.integers(3, size=count)
    return (rng.integers(100, 150, (count, 3, 32, 32)) + 20 * np.eye(3)[y][..., None, None]).astype(
        np.uint8
    ), y


@pytest.fixture
def experiment(monkeypatch):
    monkeypatch.setattr(torchvision.models, "resnet18", tiny_net)
    monkeypatch.setattr(images, "FEATURES", WIDTH)
    monkeypatch.setattr(images, "_COLUMNS", {})  # each test trains its own networks, under one key
    source = Source((), lambda: Dataset(*tinted(200, 0), *tinted(40, 1), names=()))
    monkeypatch.setitem(SOURCES, "tinted", source)
    quick = {
        "dqn.steps": "20",
        "protocol.batch": "32",
        "plus.steps": "40",
        "plus.wrapper_size": "2",
    }
    for role in stages.BACKBONES:
        quick |= {
            f"backbone.{role}.{key}": v
            for key, v in (("weights", "null"), ("epochs", "3"), ("batch", "20"))
        }
    return experiment_of({"dataset": "cifar10", **quick}).updated(dataset={"name": "tinted"})


@pytest.mark.slow
@pytest.mark.parametrize("method", ["robusta", "robusta_plus"])
def test_the_whole_path(experiment, method):
    workspace = Workspace(Store(), "cpu")
    experiment = experiment.updated(method=experiment_of({"method": method}).method, k=4)
    selection = workspace.get(stages.build("selection", workspace, experiment)).value
    assert {name.split("_")[0] for name in selection["names"]} <= {"standard", "robust"}
    attacker = experiment.updated(eps=0.1, protocol=experiment.protocol.updated(attacked_rows=30))
    result = workspace.get(stages.build("evaluation", workspace, attacker, range(2 * WIDTH))).value
    assert min(result["clean"]) > 90 and max(result["white_box"]) < 20
    assert (result["rows"], result["attacked_rows"], result["certified"]) == (40, 30, [])


@pytest.mark.slow
def test_precomputed_examples_fool_a_subset_and_a_head_is_judged_on_the_same_rows(experiment):
    workspace = Workspace(Store(), "cpu")
    attacker = experiment.updated(eps=0.1, protocol=experiment.protocol.updated(attacked_rows=30))
    subset = workspace.get(
        stages.build("robust_ranking", workspace, attacker.updated(k=5), ())
    ).value
    assert len(set(subset["features"]) & set(range(WIDTH, 2 * WIDTH))) == 5
    found = workspace.get(
        stages.build("precomputed", workspace, attacker, subset["features"])
    ).value
    assert max(found["precomputed"]) < min(found["clean"]) - 30
    head = workspace.get(stages.build("robust_head", workspace, attacker, ())).value
    assert head["long_pgd"] <= head["white_box"][0] <= head["precomputed"][0]
    assert (head["size"], len(head["counts"]["white_box"])) == (WIDTH, found["attacked_rows"])
    either = workspace.get(stages.build("either_loss", workspace, attacker, ())).value
    assert either["clean"] == head["clean"] and either["white_box"][0] <= head["precomputed"][0]


@pytest.mark.slow
def test_a_head_that_trains_on_attacked_pixels_gives_up_a_fragile_one():
    """The first pixel is always right, by less than the budget. The second is mostly right."""
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=400)
    pixels = np.c_[120 + 10 * y, 255 * (y ^ (rng.random(400) < 0.1))].astype(np.uint8)
    rows = Rows.of(pixels.astype(np.float32) / 255, y, images=pixels)
    threat, model = build.linf(0.1, 2, (0, 1), CPU), ModelSettings(name="adversarial")

    def standing(images):
        seen = Pixels(images, lambda x: x, threat)
        task = Task(rows.columns, rows.labels, torch.ones(400), 2, threat, None, generator(0))
        head = adversarial.fit(replace(task, pixels=seen), model)
        return measure(head, rows, threat, AttackSettings(), effort="none").score("white_box")

    assert standing(None) < 10
    assert standing(rows.images) == pytest.approx(100 * np.mean(pixels[:, 1] == 255 * y))


def test_the_attack_moves_pixels_through_whichever_backbones_are_used(experiment):
    problem = problems.build_problem(Workspace(Store(), "cpu"), experiment)
    x, y = problem.test.images.flatten(1) / 255, problem.test.labels
    for columns, networks in (([1, 2], ["standard"]), ([WIDTH + 1, 0], ["standard", "robust"])):
        front = problem.extractor.front(torch.tensor(columns))
        assert list(problem.extractor._networks) == networks
        assert torch.allclose(front(x), problem.test.columns[:, columns], atol=1e-5)
    for column in range(2):
        pixels = x.clone().requires_grad_()
        assert torch.autograd.grad(front(pixels)[:, column].sum(), pixels)[0].abs().max() > 0
    victim = Victim(lambda z: torch.cat([z, -z[:, :1]], 1), front)
    moved = run_attack(victim, problem.threat.around(x, y), AttackSettings(), generator(0)) - x
    assert moved.abs().amax(1).tolist() == pytest.approx([8 / 255] * len(x), abs=1e-6)


def test_backbones_train_on_the_fitting_rows_only(experiment, monkeypatch):
    seen = []
    monkeypatch.setattr(images, "train_backbone", lambda model, x, *_: seen.append(x))
    problem = problems.build_problem(
        Workspace(Store(), "cpu"), experiment.updated(dataset={"name": "tinted"})
    )
    images.backbone(Workspace(Store(), "cpu"), experiment, "robust", None)
    assert torch.equal(seen[-1], problem.part("fit").images) and len(seen[-1]) < len(problem.train)


def test_a_run_trains_the_same_network_in_bfloat16_as_a_bare_call(experiment, monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": True}, False)
    x, y = map(torch.from_numpy, tinted(80, 0))

    def train():
        with seeded(0):
            model = nn.Sequential(nn.Flatten(), nn.Linear(3072, 10))
        train_backbone(model, x, y, experiment.backbone.robust, "")
        return model.state_dict()

    bare = train()
    with torch.autocast("cpu", enabled=False):  # as every run is
        torch.testing.assert_close(train(), bare, rtol=0, atol=0)


def test_training_resumes_exactly(experiment, tmp_path, monkeypatch):
    monkeypatch.setattr("robusta_cli.store.store.CHECKPOINT_SECONDS", 0)
    x, y = map(torch.from_numpy, tinted(80, 0))

    class Interrupt(Progress):
        def step(self, task, done, total, **figures):
            if done == 6:
                raise KeyboardInterrupt

    def train(progress, folder):
        with seeded(0):
            model = resnet.Backbone("imagenet", 32, *SCALING)
        checkpoint = StoredCheckpoint(Store(), tmp_path / folder)
        train_backbone(model, x, y, experiment.backbone.robust, "", progress, checkpoint)
        return model.state_dict()

    with pytest.raises(KeyboardInterrupt):
        train(Interrupt(), "cut")
    assert (tmp_path / "cut" / "manifest.json").exists()
    torch.testing.assert_close(train(Progress(), "cut"), train(Progress(), "whole"), rtol=0, atol=0)


@pytest.mark.slow
@pytest.mark.parametrize("size", [32, 64])
def test_the_shortcuts_change_nothing_of_torchvisions_network(size):
    stock = torchvision.models.resnet18(num_classes=10)
    x = torch.rand(8, 3, 32, 32)
    stock(x)  # gives the batch norms statistics to fold
    ours = resnet.Backbone("imagenet", size, *SCALING)
    load_weights(ours, stock.state_dict(), "stock")
    scaled = nn.functional.interpolate((x - 0.5) / 0.25, size, mode="bilinear")
    for network, inputs in ((ours, x), (stock, scaled)):
        network.eval()(inputs).square().sum().backward()
    for own, theirs in zip(ours.parameters(), stock.parameters(), strict=True):
        assert (own.grad - theirs.grad).norm() <= 1e-2 * theirs.grad.norm()
    assert torch.allclose(ours.frozen()(x), stock(scaled), atol=1e-4)
