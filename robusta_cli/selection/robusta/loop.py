"""The agent's training loop, and the history that it leaves."""

from collections import defaultdict
from collections.abc import Callable

import numpy as np

from robusta_cli.progress import Context, State
from robusta_cli.selection.evaluators import OrderedSubset
from robusta_cli.selection.robusta.dqn import Agent
from robusta_cli.selection.robusta.environment import Environment, Episode
from robusta_cli.settings.selection import DQNSettings


class History:
    """Every step and every whole episode as columns, and the best subset so far."""

    def __init__(self) -> None:
        self.steps: dict[str, list] = defaultdict(list)
        self.episodes: dict[str, list] = defaultdict(list)
        self.best: State = {"loss": float("inf"), "features": [], "actions": []}

    def __len__(self) -> int:
        return len(self.steps["action"])

    def add(self, episode: Episode, holdout: tuple[float, float]) -> None:
        number = len(self.episodes["loss"])
        for i, step in enumerate(episode.steps):
            fields = {"action": step.action, "feature": step.feature, "loss": step.loss}
            outcome = {
                "eliminated": step.eliminated,
                "kept": i < episode.kept and not step.eliminated,
            }
            _append(self.steps, episode=number, **fields, **step.errors._asdict(), **outcome)
        size, (clean, attacked) = len(episode.best), holdout
        # The loss of an episode that the last step cut short says nothing about the agent.
        if episode.over or not number:
            loss = episode.best_loss
            _append(self.episodes, size=size, loss=loss, clean=clean, attacked=attacked)
        if (episode.best_loss, size) < (self.best["loss"], len(self.best["features"])):
            taken = [step.action for step in episode.steps[: episode.kept] if not step.eliminated]
            self.best = {
                "loss": episode.best_loss,
                "features": list(episode.best),
                "actions": [step.action for step in episode.steps[: episode.kept]],
                "episode": number,
                "action_counts": np.bincount(taken, minlength=len(episode.counts)).tolist(),
            }

    def state(self) -> State:
        return {
            "steps": {name: np.array(values) for name, values in self.steps.items()},
            "episodes": {name: np.array(values) for name, values in self.episodes.items()},
            "best": self.best,
        }

    def restore(self, state: State) -> None:
        self.steps |= {name: values.tolist() for name, values in state["steps"].items()}
        self.episodes |= {name: values.tolist() for name, values in state["episodes"].items()}
        self.best = state["best"]


def _append(columns: dict[str, list], **row: float) -> None:
    for name, value in row.items():
        columns[name].append(value)


def train_agent(
    environment: Environment,
    settings: DQNSettings,
    seed: int,
    holdout: Callable[[OrderedSubset], tuple[float, float]],
    context: Context,
) -> History:
    """Play episodes for `settings.steps` steps. `holdout` is recorded, and decides nothing."""
    agent, history = Agent(len(environment.scores), settings, seed), History()
    if saved := context.checkpoint.load():
        agent.restore(saved["agent"])
        history.restore(saved["history"])
    step = len(history)
    while step < settings.steps and not (step and context.out_of_time):
        episode = Episode(environment)
        opening = agent.opening(history.best["actions"], step)
        while not episode.over and step < settings.steps:
            episode.take(opening.pop(0) if opening else agent.act(episode.state, step))
            step += 1
            agent.learn(step)
            best = min(history.best["loss"], episode.best_loss)
            context.progress.step("Searching", step, settings.steps, best_loss=best)
            if context.out_of_time:
                break
        history.add(episode, holdout(episode.best))
        if not episode.steps:  # the features to keep leave no room
            break
        agent.remember(episode)
        context.checkpoint.offer(lambda: {"agent": agent.state(), "history": history.state()})
    return history
