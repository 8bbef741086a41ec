"""What the tests run in other processes, which must be able to import it."""

import multiprocessing
import os
import signal
import time
from pathlib import Path

import numpy as np

from robusta_cli.cli.main import main
from robusta_cli.store import store

# Children come from a server that has imported everything once, and has run no threads.
if "forkserver" in multiprocessing.get_all_start_methods():
    CONTEXT = multiprocessing.get_context("forkserver")
    CONTEXT.set_forkserver_preload(["robusta_cli.paper.compute", "sklearn.ensemble"])
else:
    CONTEXT = multiprocessing.get_context("spawn")


def start(target, *arguments):
    process = CONTEXT.Process(target=target, args=arguments)
    process.start()
    return process


def interrupted(line, root, writes, how):
    """Run `line`, and be signalled in the middle of the given write to the store."""
    # A shell ignores SIGINT in its background jobs, and their children inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    os.environ["ROBUSTA_CACHE"] = root
    store.CHECKPOINT_SECONDS, store.CHECKPOINT_OVERHEAD = 0, 1e9
    replace, left = Path.replace, iter(range(writes, -1, -1))

    def fatal_replace(path, target):
        if next(left, None) == 0:
            os.kill(os.getpid(), how)
        return replace(path, target)

    Path.replace = fatal_replace
    raise SystemExit(main(line.split()))


def slow_stage(root, seconds):
    def compute(_):
        with (Path(root) / "computed").open("a") as log:
            log.write("x")
        time.sleep(seconds)
        return {"answer": np.arange(3)}

    entry = store.Store(Path(root)).get(store.Stage("slow", 1, {}, compute))
    assert entry.value["answer"].tolist() == [0, 1, 2]


def report(item):
    """Return the item, or die as a process does that the system kills."""
    if item == "die":
        os.kill(os.getpid(), signal.SIGKILL)
    return item


def counted_to_three(root):
    """Count one step, save it, and get the signal with which a scheduler ends a job's time."""

    def compute(checkpoint):
        count = (checkpoint.load() or {"count": 0})["count"] + 1
        checkpoint.offer(lambda: {"count": count})
        if count < 3:
            os.kill(os.getpid(), signal.SIGUSR2)
        return {"count": count}

    from robusta_cli.paper.jobs import attempt

    store.CHECKPOINT_SECONDS = 0
    return attempt(lambda: store.Store(Path(root)).get(store.Stage("count", 1, {}, compute)).value)
