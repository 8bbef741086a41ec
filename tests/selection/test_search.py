from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import CPU, planted, problem_of, random_network, rows_for, settings_of
from scipy.stats import norm
from sklearn.feature_selection import mutual_info_classif

from robusta_cli.classifiers.backprop import ManualAdam, ManualNet
from robusta_cli.classifiers.network import Network
from robusta_cli.classifiers.tensors import generator
from robusta_cli.cli.config import experiment_of
from robusta_cli.progress import Context
from robusta_cli.selection import scores
from robusta_cli.selection.base import run_method
from robusta_cli.selection.evaluators import WarmStart
from robusta_cli.selection.robusta.dqn import Agent, train_agent
from robusta_cli.selection.robusta.environment import (
    Environment,
    Episode,
    Errors,
    RobustLoss,
    literal_noise,
    scaled_noise,
)
from robusta_cli.settings.selection import QUEUES, DQNSettings, SearchSettings


def test_mutual_information_is_scikit_learns():
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=600)
    x = rng.standard_normal((600, 5)) + y[:, None] * np.linspace(0, 2, 5)
    theirs = mutual_info_classif(x, y, random_state=0)
    assert theirs[-1] > 0.5
    assert scores.mutual_information(x, y, 0) == pytest.approx(theirs, abs=1e-6)


def test_a_constant_scores_nothing_and_a_perfect_separator_most():
    x, y = planted(0, rows=400)
    x[:, 6], x[:, 7] = 0.1, y
    found = scores.feature_scores(problem_of(x, y), rows=400, seed=0)
    for name in QUEUES:
        assert found[name][6] == 0
        assert found[name].min() >= 0 and found[name].max() <= 1
    assert [found[name].argmax() for name in ("mi", "tree", "f")] == [7, 7, 7]


def test_ig_scores_fragile_features_lowest():
    found = scores.feature_scores(problem_of(*planted(0)), rows=1000, seed=0)
    assert set(np.argsort(found["ig"])[:3]) == {3, 4, 5}


def test_ig_sums_to_the_change_in_output():
    network = random_network(0, 10, 32, 3)
    x, y = rows_for(network, 0, 50)
    moved = x + 0.3 * torch.randn(x.shape, generator=generator(0))
    change = (network(moved) - network(x)).gather(1, y[:, None])[:, 0]
    total = scores.integrated_gradients(network, x, moved, y).sum(1)
    assert change.abs().max() > 0.2
    assert total.tolist() == pytest.approx(change.tolist(), abs=0.02)


def test_ig_of_a_linear_model_is_weight_times_change():
    network = random_network(0, 10, 3)
    x, y = rows_for(network, 0, 50)
    expected = network.layers[0][0][y] * (1 - 2 * x)
    assert torch.allclose(scores.integrated_gradients(network, x, 1 - x, y), expected, atol=1e-5)


def test_the_lean_network_steps_as_torch_does():
    net = ManualNet.random(5, 7, 3, generator(0), CPU)
    weights = net.weights.clone().requires_grad_()
    theirs, ours = torch.optim.Adam([weights], 0.01), ManualAdam(net)
    x, goal = torch.randn(5, 16, generator=generator(1)), torch.randn(3, 16, generator=generator(2))
    for _ in range(5):
        b2, w2, b1, w1 = net.views(weights)
        theirs.zero_grad()
        ((w2 @ (w1.T @ x + b1.T).relu() + b2 - goal).square().sum() / 2).backward()
        theirs.step()
        hidden, outputs = net.forward(x)
        ours.step(x, hidden, outputs - goal, 0.01)
    assert torch.allclose(net.weights, weights, atol=1e-5)


def test_a_warm_start_depends_on_the_path_alone():
    problem = problem_of(*planted(0))
    fresh, used = (WarmStart(problem, SearchSettings(), 0, False) for _ in range(2))
    used((4, 2)), used((0, 7, 1))
    x = problem.train.columns[:, [0, 1, 2]]
    assert torch.equal(fresh((0, 1, 2))(x), used((0, 1, 2))(x))


@pytest.mark.parametrize("classes", [2, 3])
def test_the_compiled_fit_ends_where_torchs_steps_do(classes):
    x, y = planted(0)
    problem = problem_of(x, np.where(x[:, 0] > 1, classes - 1, y))
    problem = replace(problem, threat=problem.threat.scaled(0), balanced=True)
    settings, path = SearchSettings(steps=3, hidden=8), (4, 0, 2)
    compiled, stepped = (WarmStart(problem, settings, 0, each)(path) for each in (False, True))
    rows = problem.train.columns[:, path]
    assert torch.allclose(compiled(rows), stepped(rows), atol=1e-3)


def two_points(y):
    """Each class is all but one point: equal rows would stay on one side of the split."""
    return problem_of(y[:, None] - 0.5 + np.random.default_rng(0).normal(0, 1e-5, (len(y), 4)), y)


def test_the_gaussian_error_matches_its_closed_form():
    """Each row is at distance 1 from the boundary, and σ = c·ε·√m = 2 · 0.25 · 2."""
    y = np.arange(4000) % 2
    problem = two_points(y)
    model = Network(((torch.tensor([[0.0] * 4, [1.0] * 4]), torch.zeros(2)),))
    errors = RobustLoss(problem, scaled_noise(problem, SearchSettings(), 2, 0))(range(4), model)
    assert errors.natural == 0
    assert errors.gaussian == pytest.approx(norm.cdf(-1), abs=0.015)


def test_literal_noise_keeps_the_draws_that_fool_the_full_model_at_the_rate_asked():
    y = np.arange(2000) % 2
    problem = two_points(y)
    model = Network(((torch.tensor([[0.0] * 4, [1.0] * 4]), torch.zeros(2)),))
    noise = literal_noise(problem, SearchSettings(error_rate=0.2), model, 0)
    assert RobustLoss(problem, noise)(range(4), model) == pytest.approx((0, 1), abs=1e-4)
    assert len(noise.origin) / (16 * len(noise.rows)) == pytest.approx(0.2, abs=0.04)


def scripted(losses, **settings):
    """All six queues rank the features 0, 1, 2…, and taking feature i gives losses[i]."""
    ranking = np.tile(np.linspace(1, 0.1, len(losses)), (6, 1))
    environment = Environment(
        ranking,
        lambda path: Errors(0.75 * losses[path[-1]], 0.25 * losses[path[-1]]),
        SearchSettings(**settings),
        most=len(losses),
    )
    episode = Episode(environment)
    while not episode.over:
        episode.take(len(episode.steps) % 6)
    return episode


def test_elimination_termination_and_the_state():
    episode = scripted([0.6, 0.5, 0.56, 0.52, 0.4, 0.41, 0.4, 0.9, 0.42, 0.43, 0.44, 0.1])
    assert [step.feature for step in episode.steps if step.eliminated] == [2, 7]
    assert (episode.best, episode.kept, len(episode.steps)) == ((0, 1, 3, 4), 5, 11)
    after_elimination = episode.steps[2].next_state
    assert after_elimination.tolist() == pytest.approx(
        [0.5, 0.375, 0.125, 1, 1, 0, 0, 0, 0] + [1 - 3 * 0.9 / 11] * 6
    )


def test_a_feature_is_eliminated_for_the_whole_search_and_teaches_the_agent_nothing():
    environment = Environment(
        np.tile(np.linspace(1, 0.1, 12), (6, 1)),
        lambda path: Errors(0.9 if 0 < path[-1] < 10 else 0.5 / len(path), 0),
        SearchSettings(),
        most=3,
    )
    settings = DQNSettings(steps=18)
    agent, history = train_agent(environment, settings, 0, lambda path: (0, 0), Context())
    assert history.steps["feature"] == [*range(12), 0, 10, 11, 0, 10, 11]
    assert agent.replay[-1].tolist() == [True, True, False] * 3


@pytest.mark.parametrize("seed", range(5))
def test_shaped_rewards_telescope(seed):
    episode = scripted(np.linspace(0.9, 0.3, 30) + np.random.default_rng(seed).normal(0, 0.04, 30))
    assert sum(episode.rewards()) == pytest.approx(2 * 100 * (1 - episode.best_loss))


def test_progress_is_the_fall_in_the_best_loss():
    episode = scripted([0.6, 0.5, 0.52, 0.9, 0.4, 0.41])
    assert episode.progress() == pytest.approx([40, 10, 0, 0, 10, 0])


def test_the_weights_eliminate_nothing():
    assert not scripted([0.5, 0.54], gaussian_weight=4).steps[1].eliminated


def test_the_three_tricks():
    losses = [0.6, 0.2]
    assert scripted(losses).rewards() == pytest.approx([40, 40 + 80])
    assert scripted(losses, gaussian_weight=2).rewards() == pytest.approx([25, 50 + 75])
    assert scripted(losses, clip=0.2).rewards() == pytest.approx([20 - 15, 20 + 10 + 80])
    assert scripted(losses, log_size=True).rewards() == pytest.approx([0, 40 * np.log(2) + 80])


@pytest.mark.slow
@pytest.mark.parametrize(("agent", "right"), [("default", 1), ("steady", 4)])
def test_the_agent_learns_which_queue_is_right(agent, right):
    """Each queue starts with ten features of its own, and only one queue's lower the loss."""
    own = np.kron(np.eye(6), np.linspace(1, 0.5, 10))
    environment = Environment(
        own,
        lambda path: Errors(0.9 - 0.08 * sum(f // 10 == right for f in path), 0),
        SearchSettings(),
        most=8,
    )

    def share_right(policy):
        settings = experiment_of({"dqn": agent}).dqn.updated(
            policy=policy, steps=1500, epsilon_steps=800, target_every=200, revisit=False
        )
        _, history = train_agent(environment, settings, 0, lambda path: (0, 0), Context())
        return np.mean(np.array(history.steps["action"][-400:]) == right), history.best

    share, best = share_right("dqn")
    assert share > 0.75 and share_right("random")[0] < 0.25
    assert best["action_counts"][right] == 8


def test_an_episode_cut_short_is_not_among_the_episodes():
    environment = Environment(
        np.ones((6, 4)), lambda path: Errors(1 / len(path), 0), SearchSettings(), 4
    )
    _, history = train_agent(environment, DQNSettings(steps=9), 0, lambda path: (0, 0), Context())
    assert len(history) == 9 and history.episodes["loss"] == [0.25, 0.25]


def test_an_opening_is_part_of_the_best_episode_and_the_control_has_none():
    best, late = [3, 1, 4, 1], 10**6
    settings = DQNSettings(revisit=True, epsilon_end=0)
    agent = Agent(6, settings, 0)
    assert {tuple(agent.opening(best, late)) for _ in range(50)} == {
        tuple(best[:n]) for n in range(5)
    }
    for plain in (settings.updated(policy="random"), settings.updated(revisit=False)):
        agent = Agent(6, plain, 0)
        assert not any(agent.opening(best, late) for _ in range(50))


def test_sizes_past_all_use_are_refused(robusta):
    for key in ("dqn.hidden", "dqn.batch", "dqn.steps", "search.hidden", "stability.samples"):
        assert key in robusta.error(f"train dataset=digits {key}=2000000000")


@pytest.mark.parametrize("search", [{"evaluator": "retrain", "c": 1}, {"noise": "literal"}])
def test_the_reference_readings_run_and_keep_their_history(search):
    settings = settings_of("robusta", search=search, dqn={"steps": 30})
    found = run_method(problem_of(*planted(0, rows=400)), settings, Context())
    steps, best = found.details["steps"], found.details["best"]
    winning = (steps["episode"] == best["episode"]) & steps["kept"]
    assert len(steps["action"]) == 30
    assert steps["feature"][winning].tolist() == found.features
    assert best["loss"] == steps["loss"][~steps["eliminated"]].min()
