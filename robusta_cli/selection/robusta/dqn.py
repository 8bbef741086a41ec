"""Deep Q-learning (Mnih et al., 2013): the agent, its training loop, and the history it leaves.

A dueling head (Wang et al., 2016) is an option.
"""

from collections import defaultdict
from collections.abc import Callable
from copy import deepcopy
from itertools import compress
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from robusta_cli.classifiers.tensors import (
    derived_seed,
    optimizer_state,
    restore_optimizer,
    seeded,
    to_arrays,
    to_tensors,
)
from robusta_cli.progress import Context, State
from robusta_cli.selection.evaluators import OrderedSubset
from robusta_cli.selection.robusta.environment import Environment, Episode
from robusta_cli.settings.selection import DQNSettings

COUNT_SCALE = 20  # brings action counts near the range of the state's other numbers


class QNetwork(nn.Module):
    """From a state to each action's value. It is tiny, so it stays on the CPU."""

    def __init__(self, actions: int, settings: DQNSettings, seed: int = 0) -> None:
        super().__init__()
        self.scale = torch.tensor([1.0] * 3 + [COUNT_SCALE] * actions + [1.0] * actions)
        with seeded(seed, 2):
            self.hidden = nn.Linear(len(self.scale), settings.hidden)
            self.advantage = nn.Linear(settings.hidden, actions)
            self.value = nn.Linear(settings.hidden, 1) if settings.dueling else None

    def forward(self, states: Tensor) -> Tensor:
        hidden = self.hidden(states / self.scale).relu()
        advantage = self.advantage(hidden)
        if self.value is None:
            return advantage
        return self.value(hidden) + advantage - advantage.mean(-1, keepdim=True)


class Transitions(NamedTuple):
    states: Tensor
    actions: Tensor
    rewards: Tensor
    next_states: Tensor
    continues: Tensor  # false at an episode's end


class Agent:
    def __init__(self, actions: int, settings: DQNSettings, seed: int) -> None:
        self.actions = actions
        self.settings = settings
        self.rng = np.random.default_rng(derived_seed(seed, 2))
        self.q_network = QNetwork(actions, settings, seed)
        self.target_network = deepcopy(self.q_network)
        self.optimizer = torch.optim.Adam(self.q_network.parameters(), settings.rate, fused=True)
        self.replay: list[Tensor] = []  # the columns of `Transitions`

    def _explores(self, step: int) -> bool:
        settings = self.settings
        epsilon = np.interp(
            step, [0, settings.epsilon_steps], [settings.epsilon_start, settings.epsilon_end]
        )
        return settings.policy == "random" or self.rng.random() < float(epsilon)

    def opening(self, best_actions: list[int], step: int) -> list[int]:
        """Return the actions that an episode starts with: none, or part of the best episode's.

        The same actions give the same losses, so the agent can return to a good place and explore
        from there (Ecoffet et al., 2021), past the plateaus where most episodes end.
        """
        if not self.settings.revisit or self._explores(step):
            return []
        return best_actions[: self.rng.integers(len(best_actions) + 1)]

    @torch.no_grad()
    def act(self, state: np.ndarray, step: int) -> int:
        if self._explores(step):
            return int(self.rng.integers(self.actions))
        return int(self.q_network(torch.from_numpy(state)).argmax())

    def remember(self, episode: Episode) -> list[float]:
        """Put an episode in the replay, and return the rewards of the steps up to its terminal one.

        This waits for its end, since only then is the terminal step known.
        """
        rewards = episode.rewards() if self.settings.reward == "shaped" else episode.progress()
        if self.settings.clip == "reward":
            rewards = np.sign(rewards).tolist()
        rows = [
            (step.state, step.action, np.float32(reward), step.next_state, True)
            for step, reward in zip(episode.steps, rewards, strict=False)
            if not step.eliminated
        ]
        if rows:
            new = Transitions(*(torch.from_numpy(np.array(c)) for c in zip(*rows, strict=True)))
            new.continues[-1] = False
            self.replay = list(map(torch.cat, zip(self.replay, new, strict=False))) or list(new)
        return rewards

    @torch.enable_grad()
    def learn(self, step: int) -> None:
        settings = self.settings
        if settings.policy == "random" or step < settings.learning_starts or not self.replay:
            return
        drawn = torch.from_numpy(self.rng.integers(len(self.replay[0]), size=settings.batch))
        batch = Transitions(*(column[drawn] for column in self.replay))
        with torch.no_grad():
            next_value = self.target_network(batch.next_states).amax(dim=1)
            td_target = batch.rewards + settings.gamma * next_value * batch.continues
        q_value = self.q_network(batch.states).gather(1, batch.actions[:, None]).squeeze(1)
        loss = functional.huber_loss if settings.clip == "error" else functional.mse_loss
        self.optimizer.zero_grad()
        loss(q_value, td_target).backward()
        self.optimizer.step()
        if step % settings.target_every == 0:
            self.target_network.load_state_dict(self.q_network.state_dict())

    def state(self) -> State:
        return {
            "q_network": to_arrays(self.q_network.state_dict()),
            "target_network": to_arrays(self.target_network.state_dict()),
            "optimizer": optimizer_state(self.optimizer),
            "replay": [column.numpy() for column in self.replay],
            "rng": self.rng.bit_generator.state,
        }

    def restore(self, state: State) -> None:
        self.q_network.load_state_dict(to_tensors(state["q_network"]))
        self.target_network.load_state_dict(to_tensors(state["target_network"]))
        restore_optimizer(self.optimizer, state["optimizer"])
        self.replay = [torch.tensor(column) for column in state["replay"]]
        self.rng.bit_generator.state = state["rng"]


class History:
    """Every step and every whole episode as columns, and the best subset so far."""

    def __init__(self) -> None:
        self.steps: dict[str, list] = defaultdict(list)
        self.episodes: dict[str, list] = defaultdict(list)
        self.best: State = {"loss": float("inf"), "features": [], "actions": []}

    def __len__(self) -> int:
        return len(self.steps["action"])

    @property
    def eliminated(self) -> list[int]:
        return list(compress(self.steps["feature"], self.steps["eliminated"]))

    def add(self, episode: Episode, rewards: list[float], holdout: tuple[float, float]) -> None:
        """Record an episode, with its best subset's clean and attacked accuracy on the holdout."""
        number = len(self.episodes["loss"])
        for index, step in enumerate(episode.steps):
            _append(
                self.steps,
                episode=number,
                action=step.action,
                feature=step.feature,
                reward=rewards[index] if index < len(rewards) else 0.0,
                loss=step.loss,
                **step.errors._asdict(),
                eliminated=step.eliminated,
                kept=index < episode.kept and not step.eliminated,
            )
        size = len(episode.best)
        loss = episode.best_loss
        # The loss of an episode that the last step cut short says nothing about the agent.
        if episode.over or not number:
            clean, attacked = holdout
            _append(self.episodes, size=size, loss=loss, clean=clean, attacked=attacked)
        if (loss, size) < (self.best["loss"], len(self.best["features"])):
            taken = [step.action for step in episode.steps[: episode.kept] if not step.eliminated]
            self.best = {
                "loss": loss,
                "features": list(episode.best),
                "actions": taken,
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
) -> tuple[Agent, History]:
    """Play episodes for `settings.steps` steps. `holdout` is recorded, and decides nothing."""
    agent = Agent(len(environment.scores), settings, seed)
    history = History()
    if saved := context.checkpoint.load():
        agent.restore(saved["agent"])
        history.restore(saved["history"])
    step = len(history)
    while step < settings.steps and not (step and context.out_of_time):
        episode = Episode(environment, history.eliminated)
        opening = agent.opening(history.best["actions"], step)
        while not episode.over and step < settings.steps:
            episode.take(opening.pop(0) if opening else agent.act(episode.state, step))
            step += 1
            agent.learn(step)
            best = min(history.best["loss"], episode.best_loss)
            context.progress.step("Searching", step, settings.steps, best_loss=best)
            if context.out_of_time:
                break
        rewards = agent.remember(episode) if episode.steps else []
        history.add(episode, rewards, holdout(episode.best))
        if not episode.steps:  # the features to keep leave no room
            break
        context.checkpoint.offer(lambda: {"agent": agent.state(), "history": history.state()})
    return agent, history
