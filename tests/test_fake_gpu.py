"""The main paths on a simulated GPU: no tensor may be left on the wrong device."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from fake_gpu import GPU, FakeGpu

from robusta_cli import threads

DIGITS = "dataset=digits dataset.rows=200 dataset.classes=3,8 protocol.epochs=1 protocol.hidden=8"
QUICK = "model.steps=3 plus.steps=10 plus.wrapper_size=1"
TWO = "protocol.trainings=2 protocol.attacked_rows=10"
AGENT = "k=3 dqn.steps=12 dqn.learning_starts=4"
THREAT = """
columns:
  a: {budget: 0.2, integer: false}
  b: {budget: 1, deletable: true}
relations: ["a <= c + 9"]
deletions: 1
"""


@pytest.fixture
def gpu(monkeypatch):
    def choose_device(name="auto"):
        return torch.device("cpu") if name == "cpu" else GPU

    for module in ("threads", "paper.workspace"):
        monkeypatch.setattr(f"robusta_cli.{module}.choose_device", choose_device)
    monkeypatch.setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    with FakeGpu() as mode:
        yield mode


@pytest.mark.parametrize(
    ("code", "refused"),
    [
        (lambda on, off: on + off, True),
        (lambda on, off: torch.cat([on[:1], off]), True),
        (lambda on, off: on.new_ones(2) @ torch.ones(2), True),
        (lambda on, off: np.asarray(on), True),
        (lambda on, off: off[on > 0], True),
        (lambda on, off: on.__setitem__(on > 0, off), True),
        (lambda on, off: torch.rand(2, device=on.device, generator=torch.Generator()), True),
        (lambda on, off: on[off > 0] * off.sum() + off.to(on), False),
        (lambda on, off: on.cpu().numpy() + off.numpy(), False),
        (lambda on, off: torch.nn.Linear(2, 2).to(GPU)(on), False),
        (lambda on, off: torch.nn.Linear(2, 2)(on), True),
    ],
)
def test_the_simulation_refuses_what_cuda_does(gpu, code, refused):
    off = torch.ones(2)
    code(off.to("cuda"), off)
    assert bool(gpu.faults) == refused


def test_kernels_are_deterministic_inside_only(gpu):
    with threads.computing("cuda") as device:
        assert device == GPU and torch.are_deterministic_algorithms_enabled()
        assert torch.backends.cudnn.conv.fp32_precision == "ieee"
    assert not torch.are_deterministic_algorithms_enabled()


@pytest.mark.slow
@pytest.mark.parametrize(
    "line",
    [
        f"evaluate {AGENT} method=robusta search.c=1",
        f"evaluate {AGENT} method=robusta dqn=steady search.noise=literal attack=fgsm",
        "evaluate k=2 method=robusta_plus model=adversarial",
        "evaluate k=3 method=concrete concrete.steps=5 model=certified protocol.exact_seconds=1",
        "evaluate k=3 method=lasso model=additive",
        "evaluate k=3 method=random attack=strong attack.steps=3 attack.queries=5",
        "evaluate k=3 method=mutual_info model=boosting",
        "evaluate k=4 method=random model=fdrop threat=deletion eps=1 attack=worst",
    ],
)
def test_the_papers_verbs(gpu, robusta, line):
    robusta(f"{line} {DIGITS} {QUICK} {TWO} device=cuda")
    assert not sorted(gpu.faults) and gpu.operations > 100


@pytest.mark.slow
@pytest.mark.parametrize(
    "keys",
    [
        "method=random model=additive fpr=0.2 positive=y",
        "model=standard threat=threat.yaml attack=fgsm",
    ],
)
def test_select_and_then_audit(gpu, robusta, keys):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(120, 3)).round(2), columns=list("abc"))
    table["kind"] = rng.choice(list("uvw"), len(table))
    table.assign(label=np.where(table.a + table.b > 0, "y", "n")).to_csv("t.csv", index=False)
    Path("threat.yaml").write_text(THREAT)
    robusta(f"select t.csv target=label out=run k=2 {QUICK} {keys} device=cuda")
    assert gpu.operations > 100
    robusta("audit run t.csv target=label rows=20")
    assert not sorted(gpu.faults)
