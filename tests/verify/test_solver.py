"""What it takes for the solver's word, or a bound, to be a proof."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import random_network, searched
from scipy.optimize import milp

from robusta_cli.attacks.budgets import Box
from robusta_cli.attacks.region import TensorThreat
from robusta_cli.classifiers.network import Network
from robusta_cli.evaluation.on_tables import LoadedNetwork, saved_network
from robusta_cli.tables.schema import Feature, Schema
from robusta_cli.threats.region import Region
from robusta_cli.threats.scope import Scope
from robusta_cli.threats.spec import ThreatSpec
from robusta_cli.threats.threat import resolve_threat
from robusta_cli.verify.bounds import LINEAR, TUNED
from robusta_cli.verify.chain import MILP, verify
from robusta_cli.verify.program import Program, solve
from robusta_cli.verify.splitting import SPLITTING


@pytest.mark.parametrize("unit", [1e-20, 1, 1e20])
def test_a_program_has_the_same_answer_in_any_units(unit):
    program = Program()
    x = program.variables(np.zeros(2), np.full(2, unit))
    program.require(unit - x.total())
    assert solve(program, x.total() - 0.9 * unit, 9).solution is not None
    assert solve(program, x.total() - 1.1 * unit, 9).infeasible


def test_coefficients_too_small_for_the_solver_still_count():
    program = Program()
    large, small = program.fractions(1), program.variables(np.zeros(9), np.full(9, 1e5), whole=True)
    program.require(large + small.total() * 1e-9 - 1.0005)
    assert not solve(program, large, 9).infeasible


def test_neither_a_model_error_nor_a_late_answer_is_a_proof(monkeypatch):
    program = Program()
    impossible = program.fractions(1) - 2.0
    assert solve(program, impossible, 9).infeasible
    assert not solve(program, impossible, 0).infeasible
    assert not solve(program, impossible * math.inf, 9).infeasible
    error = milp([1], constraints=([[1e20]], 0, 1), integrality=[1])
    assert error.status == 2  # as for an infeasible one
    monkeypatch.setattr("robusta_cli.verify.program.milp", lambda *_, **__: error)
    assert not solve(program, impossible, 9).infeasible


def boxed(network, x, eps):
    threat = TensorThreat(Box.ball(torch.full((x.shape[1],), eps).double()))
    return threat.around(x, network(x).argmax(1))


def of_numbers(classifier):
    width = classifier.layers[0][0].shape[1]
    schema = Schema([Feature(f"x{index}", "number") for index in range(width)])
    return saved_network(classifier, schema, scaled=False)


@pytest.mark.parametrize("verifier", [LINEAR, TUNED, SPLITTING, None])
def test_a_lead_that_float32_can_round_away_is_not_proved(verifier):
    layers = (([[1.0, -1.0]], [0.0]), ([[0.0], [1.0]], [0.5, 0.0]))
    exact = Network(tuple(tuple(torch.tensor(part).double() for part in pair) for pair in layers))
    x = np.array([[1e8 + 0.9, 1e8], [1.9, 1]])
    assert exact(torch.tensor(x).float()).argmax(1).tolist() == [0, 1]
    network = of_numbers(exact)
    threat = resolve_threat(ThreatSpec(eps=0.1), Scope(network.encoding.schema.features, "01"))
    region = Region.around(threat, x, np.array([1, 1]))

    def certified(network):
        loaded = LoadedNetwork(network)
        search = loaded.search_by(verifier) if verifier else loaded.solver()
        return searched(network, region, [search]).certified.tolist()

    assert certified(network) == [True, True]
    assert certified(replace(network, roundoff=2**-24)) == [False, True]


def test_the_bound_on_rounding_holds():
    network = random_network(0, 20, 32, 32, 3)
    x = torch.randn(500, 20, generator=torch.Generator().manual_seed(0)).double() * 100
    error = replace(of_numbers(network), roundoff=2**-24).error(x.numpy(), x.numpy())
    assert ((network(x.float()) - network(x)).abs().numpy() <= error).all()


@pytest.mark.slow
def test_splitting_decides_what_the_solver_does_and_bounds_do_not():
    network = random_network(0, 4, 10, 10, 10, 3)
    x = torch.randn(40, 4, generator=torch.Generator().manual_seed(0)).double()
    network = network.shifted(-network(x).mean(0))
    region = boxed(network, x, 0.3)
    solved, split, bounded = (verify(network, region, [each]) for each in (MILP, SPLITTING, TUNED))
    assert (solved.safe | solved.broken).all() and not (split.safe & solved.broken).any()
    assert bounded.safe.sum() < solved.safe.sum() - 1 <= split.safe.sum()
