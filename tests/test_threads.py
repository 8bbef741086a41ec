"""Our code works under any of the caller's settings, and leaves them as it found them."""

import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import threadpoolctl
import torch

from robusta_cli import threads
from robusta_cli.cli.config import experiment_of
from robusta_cli.errors import RobustaError
from robusta_cli.paper.jobs import Job, run_job
from robusta_cli.threads import choose_device, computing, flushing_denormals, threads_for


def pools():
    """A solver that other tests import brings a BLAS that was built without threads."""
    found = [p for p in threadpoolctl.threadpool_info() if p.get("threading_layer") != "disabled"]
    return {pool["filepath"]: pool["num_threads"] for pool in found}


def settings():
    return {
        "threads": torch.get_num_threads(),
        "pools": pools(),
        "dtype": torch.get_default_dtype(),
        "device": torch.get_default_device().type,
        "grad": torch.is_grad_enabled(),
        "inference": torch.is_inference_mode_enabled(),
        "autocast": torch.is_autocast_enabled("cpu"),
        "flush": sys.float_info.min / 2 == 0,
        "precision": (
            torch.backends.mkldnn.matmul.fp32_precision,
            torch.backends.cudnn.conv.fp32_precision,
        ),
    }


@pytest.fixture
def four_threads(monkeypatch):
    monkeypatch.setattr(threads, "usable_cores", lambda: 8)
    monkeypatch.setenv("OMP_WAIT_POLICY", "PASSIVE")
    found = torch.get_num_threads()
    with threadpoolctl.threadpool_limits(4):
        torch.set_num_threads(4)
        yield
        torch.set_num_threads(found)


def test_odd_settings_are_set_aside_and_come_back_even_after_an_error(four_threads):
    torch.set_default_dtype(torch.float64)
    torch.set_flush_denormal(True)
    torch.set_float32_matmul_precision("medium")
    try:
        with torch.inference_mode(), torch.autocast("cpu"), torch.device("meta"):
            before = settings()
            with pytest.raises(KeyError), computing(), computing():
                weight = torch.ones(2, 2, requires_grad=True)
                product = weight @ weight
                product.sum().backward()
                assert (product.dtype, weight.grad.tolist()) == (torch.float32, [[4, 4], [4, 4]])
                inside = settings()
                raise KeyError
            assert settings() == before
        assert torch.get_float32_matmul_precision() == "medium"
    finally:
        torch.set_default_dtype(torch.float32)
        torch.set_flush_denormal(False)
        torch.set_float32_matmul_precision("highest")
    assert {inside["threads"], *inside["pools"].values()} == {1}
    assert inside["precision"] == ("ieee", "ieee") and not inside["flush"]


def test_threads_follow_the_size_within_the_users_setting_and_the_quota(four_threads, monkeypatch):
    def counts():
        found = []
        with computing():
            for grains in (0.1, 2.5, 1000):
                with threads_for(grains * threads.GRAIN_SLEEPING) as count:
                    assert {torch.get_num_threads(), *pools().values()} == {count}
                    found.append(count)
        return found

    assert counts() == [1, 2, 4]
    monkeypatch.setattr(threads, "usable_cores", lambda: 3)
    assert counts() == [1, 2, 3]
    monkeypatch.delenv("OMP_WAIT_POLICY")
    assert counts() == [1, 1, 3]


@pytest.mark.slow
def test_the_users_setting_counts_without_torch(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    code = """
import sys
sys.modules["torch"] = None
from robusta_cli import threads
threads.usable_cores = lambda: 8
with threads.threads_for(0) as outer, threads.threads_for(1e12) as inner:
    print(outer, inner)
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == ["1", "3"]


def test_overlapping_callers_leave_the_settings_as_they_were(four_threads):
    def work(seconds):
        with computing():
            time.sleep(seconds)

    before = settings()
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(work, (0.05, 0.1)))
    assert settings() == before


def test_denormals_are_flushed_on_every_thread_and_only_inside(four_threads):
    tiny = torch.from_numpy(np.full(1 << 18, 1e-40, np.float32))

    def survivors():
        return np.count_nonzero((tiny * 2).numpy().view(np.int32))

    with computing(), threads_for(1e12):
        with flushing_denormals():
            assert survivors() == 0
        assert survivors() == len(tiny)


def test_a_job_of_the_tables_has_one_thread_whatever_the_cores(four_threads, tmp_path):
    planned = Job("selection"), experiment_of({"dataset": "spambase", "method": "all"})
    assert threads.allowed_threads() == 4
    assert run_job(tmp_path, "cpu", planned).manifest["threads"] == 1


def test_workers_take_turns_at_the_gpus(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert choose_device("auto").type == "cpu"
    with pytest.raises(RobustaError, match="no GPU"):
        choose_device("cuda")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    found = []
    for worker in "012":
        monkeypatch.setenv(threads.WORKER_NUMBER, worker)
        found.append(str(choose_device()))
    assert found == ["cuda:0", "cuda:1", "cuda:0"] and choose_device("cpu").type == "cpu"
