from itertools import combinations

import numpy as np
import pytest
import torch
from helpers import CPU, random_network, rows_for
from scipy.optimize import Bounds, LinearConstraint, milp

from robusta_cli.attacks import build, run_attack
from robusta_cli.attacks.gradient import AdaptiveMove, auto_pgd
from robusta_cli.attacks.victim import LossGradient, Victim, margin
from robusta_cli.classifiers.tensors import generator
from robusta_cli.cli.config import experiment_of
from robusta_cli.errors import RobustaError
from robusta_cli.settings.experiment import ThreatSettings
from robusta_cli.verify.bounds import margin_bounds


def attack(name, network, region, victim=None):
    threat = "deletion" if name == "worst" else "linf"
    settings = experiment_of({"attack": name, "threat": threat}).attack
    return run_attack(victim or Victim(network), region, settings, generator(0))


def ball(x, y, eps, bounds=(0, 1)):
    return build.linf(eps, x.shape[1], bounds, CPU).around(x, y)


def certified(network, region):
    return margin_bounds(network, region).amax(1) < 0


def stands(network, x, y):
    return network(x).argmax(1) == y


@pytest.mark.parametrize("name", ["pgd", "fgsm"])
def test_reaches_a_linear_models_exact_worst_case(name):
    network = random_network(0, 12, 2)
    x, y = rows_for(network, 0, 200)
    weight = network.layers[0][0]
    uphill = (weight[1 - y] - weight[y]).sign()
    expected = (x + 0.05 * uphill).clamp(0, 1)
    assert torch.allclose(attack(name, network, ball(x, y, 0.05)), expected, atol=1e-6)


def test_confident_rows_are_still_attacked():
    """Cross-entropy's gradient rounds to zero at these logits."""
    ((weight, bias),) = random_network(0, 12, 2).layers
    sharp = type(random_network(0, 1, 2))(((1e4 * weight, 1e4 * bias),))
    x, y = rows_for(sharp, 0, 200)
    expected = (x + 0.05 * (weight[1 - y] - weight[y]).sign()).clamp(0, 1)
    assert torch.allclose(attack("pgd", sharp, ball(x, y, 0.05)), expected, atol=1e-6)


@pytest.mark.parametrize("name", ["pgd", "fgsm", "strong", "random"])
@pytest.mark.parametrize("bounds", [(0, 1), (-1, 1)])
def test_stays_in_bounds_and_no_budget_changes_nothing(name, bounds):
    network = random_network(1, 8, 16, 3)
    x, _ = rows_for(network, 1, 60)
    x = bounds[0] + x * (bounds[1] - bounds[0])
    y = network(x).argmax(1)
    attacked = attack(name, network, ball(x, y, 0.2, bounds))
    assert 0.1 < (attacked - x).abs().max() <= 0.2 + 1e-6
    assert bounds[0] <= attacked.min() < bounds[0] + 0.01 and attacked.max() <= bounds[1]
    assert torch.equal(attack(name, network, ball(x, y, 0, bounds)), x)


@pytest.mark.slow
def test_pgd_agrees_with_foolbox_and_strong_is_no_weaker():
    foolbox = pytest.importorskip("foolbox")
    network = random_network(2, 20, 64, 5)
    x, y = rows_for(network, 2, 1000)

    class Module(torch.nn.Module):
        def forward(self, x):
            return network(x)

    model = foolbox.PyTorchModel(Module().eval(), bounds=(0, 1), device="cpu")

    def theirs(steps):
        peer = foolbox.attacks.LinfPGD(rel_stepsize=2.5 / steps, steps=steps)
        return stands(network, peer(model, x, y, epsilons=0.04)[1], y)

    torch.manual_seed(0)
    ours = {
        name: stands(network, attack(name, network, ball(x, y, 0.04)), y)
        for name in ("pgd", "strong")
    }
    assert 0.2 < ours["pgd"].float().mean().item() < 0.8
    assert ours["pgd"].float().mean().item() == pytest.approx(
        theirs(20).float().mean().item(), abs=0.01
    )
    assert not (ours["strong"] & ~ours["pgd"]).any()
    restarts = torch.stack([theirs(100) for _ in range(5)]).all(0)
    assert ours["strong"].float().mean().item() <= restarts.float().mean().item() + 0.005


def exact_lead(network, low, high, label, rival):
    """The greatest lead of `rival` in a box, by a MILP over the inputs, units and their signs."""
    (w1, b1), (w2, b2) = ((w.double().numpy(), b.double().numpy()) for w, b in network.layers)
    units, width = w1.shape
    big, eye, zero = np.abs(w1).sum(1).max() + 1, np.eye(units), np.zeros((units, units))
    constraints = [
        LinearConstraint(np.hstack([-w1, eye, zero]), b1, np.inf),
        LinearConstraint(np.hstack([-w1, eye, big * eye]), -np.inf, b1 + big),
        LinearConstraint(np.hstack([0 * w1, eye, -big * eye]), -np.inf, 0),
    ]
    result = milp(
        np.r_[np.zeros(width), w2[label] - w2[rival], np.zeros(units)],
        constraints=constraints,
        integrality=np.r_[np.zeros(width + units), np.ones(units)],
        bounds=Bounds(np.r_[low, np.zeros(2 * units)], np.r_[high, [big] * units, [1] * units]),
    )
    return b2[rival] - b2[label] - result.fun


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.slow
def test_certified_is_at_most_exact_is_at_most_attacked(classes):
    network = random_network(5, 4, 8, classes)
    x, _ = rows_for(network, 3, 40)
    network.layers[1][1].sub_(network(x).mean(0))  # so that every class occurs
    y = network(x).argmax(1)
    region = ball(x, y, 0.1)
    exact = torch.tensor(
        [
            max(exact_lead(network, low, high, c, rival) for rival in range(classes) if rival != c)
            for low, high, c in zip(region.low, region.high, y.tolist(), strict=True)
        ]
    )
    attacked = attack("strong", network, region)
    assert (margin_bounds(network, region).amax(1) >= exact - 1e-4).all()
    assert (margin(network(attacked), y) <= exact + 1e-4).all()
    assert torch.equal(stands(network, attacked, y), exact < 0)
    assert (
        0
        < 0.7 * (exact < 0).sum()
        <= certified(network, region).sum()
        <= (exact < 0).sum()
        < len(x)
    )


def test_strong_warns_when_gradients_are_masked():
    network = random_network(4, 6, 2)
    x, y = rows_for(network, 4, 200)
    masked = Victim(lambda x: network((x * 64).round() / 64))
    y = masked(x).argmax(1)
    attacked = attack("strong", network, ball(x, y, 0.1), masked)
    assert len(masked.warnings) == 2
    truth = certified(network, ball(x, y, 0.1)).float().mean().item()
    assert stands(masked, attacked, y).float().mean().item() == pytest.approx(truth, abs=0.05)
    honest = Victim(network)
    attack("strong", network, ball(x, y, 0.1), honest)
    assert not honest.warnings


def survives_every_deletion(network, x, y, count, allowed, blank):
    result = stands(network, x, y)
    for size in range(1, count + 1):
        for gone in combinations(allowed, size):
            result &= stands(network, x.index_fill(1, torch.tensor(gone), blank), y)
    return result


@pytest.mark.parametrize("sizes", [(7, 2), (7, 4), (7, 10, 3)])
@pytest.mark.parametrize("blank", [0.0, 0.4])
def test_deletion_against_brute_force(sizes, blank):
    network = random_network(6, *sizes)
    x, y = rows_for(network, 6, 300)
    settings = ThreatSettings(protect=(1,), deleted_value=blank)
    region = build.deletion(2, settings, 7, CPU).around(x, y)
    exact = survives_every_deletion(network, x, y, 2, [0, 2, 3, 4, 5, 6], blank)
    attacked = attack("worst", network, region)
    changed = attacked != x
    assert changed.sum(1).max() == 2 and not changed[:, 1].any()
    assert (attacked[changed] == blank).all()
    found, proved = stands(network, attacked, y), certified(network, region)
    assert 0 < exact.sum() < len(x)
    if network.linear:
        assert torch.equal(found, exact) and torch.equal(proved, exact)
    else:
        assert not (proved & ~exact).any() and not (exact & ~found).any()
        assert found.sum() <= exact.sum() + 3
    assert ((attack("random", network, region) != x).sum(1) == 2).all()


@pytest.mark.parametrize("count", [-1, 1.5, 8])
def test_a_bad_deletion_budget_is_refused(count):
    with pytest.raises(RobustaError, match="whole number from 0 to 7"):
        build.deletion(count, ThreatSettings(), 7, CPU)


def test_auto_pgd_halves_a_step_whose_best_loss_stalls():
    """The loss keeps rising in both rows, but in the first it never regains its start."""
    region = ball(torch.full((2, 1), 0.5), torch.zeros(2, dtype=torch.long), 0.1)
    move, point = AdaptiveMove(region, region.x, steps=100), region.x
    for step in range(23):  # the first review is after 22 steps
        loss = torch.tensor([100.0 if step == 0 else step, step])
        point = move(point, LossGradient(loss, torch.ones(2, 1), region.active, region.active))
    assert move.size.tolist() == [1, 2]


def test_the_last_iterate_counts():
    network = random_network(0, 12, 2)
    x, y = rows_for(network, 0, 200)
    region = ball(x, y, 0.05)
    found = auto_pgd(Victim(network), region, steps=1, rng=generator(0))
    assert torch.equal(stands(network, found, y), certified(network, region))
