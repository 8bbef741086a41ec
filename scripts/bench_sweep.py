"""A sweep of six runs: two workers against one worker on one core. Linux only, for taskset."""

from measuring import command

SWEEP = "train -m dataset=spambase seed=range(0,6)"

if __name__ == "__main__":
    one = command(f"{SWEEP} jobs=1", before=("taskset", "-c", "0"))
    two = command(f"{SWEEP} jobs=2", before=("taskset", "-c", "0,1"))
    subsets = [
        [(run["features"], run["best"]["loss"]) for run in each.result["runs"]]
        for each in (one, two)
    ]
    print(
        f"one worker {one.seconds:.0f} s, two {two.seconds:.0f} s: {one.seconds / two.seconds:.2f}x"
    )
    print(f"identical subsets and losses: {subsets[0] == subsets[1]}")
