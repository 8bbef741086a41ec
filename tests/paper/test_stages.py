from robusta_cli.cli.config import experiment_of
from robusta_cli.paper import stages
from robusta_cli.paper.workspace import Workspace
from robusta_cli.store.store import Store


def test_a_key_follows_what_matters_and_nothing_else():
    def keys(*lines):
        experiments = (
            experiment_of(dict(word.split("=") for word in line.split())) for line in lines
        )
        return {stages.selection(Workspace(Store()), experiment).key for experiment in experiments}

    different = [
        "",
        "seed=1",
        "k=3",
        "eps=0.1",
        "threat=deletion",
        "dataset=digits",
        "dataset.rows=99",
    ]
    different += ["dqn.gamma=0.9", "search.c=1", "protocol.rate=0.1", "method=robusta_plus"]
    different += ["method=robusta_plus model=adversarial", "method=robusta_plus plus.steps=9"]
    assert len(keys(*different)) == len(different)
    assert len(keys("", "attack=fgsm", "plus.steps=9", "eps=16/510", "dqn.steps=4000")) == 1
    assert len(keys("method=lasso k=3", "method=lasso k=3 seed=1 eps=0.3")) == 1
