"""Deep Q-learning (Mnih et al., 2013): the agent, its training loop, and the history it leaves.

A dueling head (Wang et al., 2016) is an option.
"""

from collections import defaultdict
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from robusta_cli.classifiers.backprop import ManualAdam, ManualNet
from robusta_cli.classifiers.tensors import derived_seed, generator, to_arrays, to_tensors
from robusta_cli.progress import Context, State
from robusta_cli.selection.evaluators import OrderedSubset
from robusta_cli.selection.robusta.environment import Environment, Episode
from robusta_cli.settings.selection import DQNSettings

COUNT_SCALE = 20  # brings action counts near the range of the state's other numbers


class Agent:
    """The Q-network is tiny, so it stays on the CPU whatever device the classifiers use."""

    def __init__(self, actions: int, settings: DQNSettings, seed: int) -> None:
        self.actions = actions
        self.settings = settings
        self.rng = np.random.default_rng(derived_seed(seed, 2))
        self.scale = torch.tensor([1.0] * 3 + [COUNT_SCALE] * actions + [1.0] * actions)[:, None]
        size = len(self.scale)
        self.head = torch.eye(actions)  # from the network's outputs to the actions' values
        if settings.dueling:
            self.head = torch.cat([self.head - 1 / actions, torch.ones(actions, 1)], 1)
        outputs = self.head.shape[1]
        rng = generator(seed, 2)
        self.q = ManualNet.random(size, settings.hidden, outputs, rng, self.scale.device)
        self.target = self.q.widened(0)
        self.adam = ManualAdam(self.q)
        # Each row is a state, the next state, the action, the reward, and 0 at an episode's end.
        self.replay = torch.empty(0, 2 * size + 3)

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

    def act(self, state: np.ndarray, step: int) -> int:
        if self._explores(step):
            return int(self.rng.integers(self.actions))
        outputs = self.q.forward(torch.from_numpy(state)[:, None] / self.scale)[1]
        return int((self.head @ outputs).argmax())

    def remember(self, episode: Episode) -> list[float]:
        """Put an episode in the replay, and return the rewards of the steps that went in.

        This waits for its end, since only then is the terminal step known.
        """
        rewards = episode.rewards() if self.settings.reward == "shaped" else episode.progress()
        if self.settings.clip == "reward":
            rewards = np.sign(rewards).tolist()
        rows = [
            [*step.state, *step.next_state, step.action, reward, i + 1 < len(rewards)]
            for i, (step, reward) in enumerate(zip(episode.steps, rewards, strict=False))
        ]
        if rows:
            self.replay = torch.cat([self.replay, torch.from_numpy(np.array(rows, np.float32))])
        return rewards

    def learn(self, step: int) -> None:
        settings = self.settings
        if settings.policy == "random" or step < settings.learning_starts or not len(self.replay):
            return
        batch = self.replay[self.rng.integers(len(self.replay), size=settings.batch)].T
        size = len(self.scale)
        states, next_states, actions, rewards, continues = batch.split([size, size, 1, 1, 1])
        next_value = (self.head @ self.target.forward(next_states / self.scale)[1]).amax(0)
        td_target = rewards + settings.gamma * continues * next_value
        states = states / self.scale
        taken = self.head.T.index_select(1, actions[0].long())
        hidden, outputs = self.q.forward(states)
        error = (taken * outputs).sum(0) - td_target
        if settings.clip == "error":
            error.clamp_(-1, 1)
        self.adam.step(states, hidden, taken * error, settings.rate)
        if step % settings.target_every == 0:
            self.target.weights.copy_(self.q.weights)

    def q_network(self) -> State:
        """Return the weights of Linear, ReLU, Linear: from an unscaled state to actions' values."""
        return to_arrays(
            {
                "0.weight": (self.q.w1 / self.scale).T,
                "0.bias": self.q.b1[0],
                "2.weight": self.head @ self.q.w2,
                "2.bias": self.head @ self.q.b2[:, 0],
            }
        )

    def _tensors(self) -> dict[str, Tensor]:
        return {
            "q": self.q.weights,
            "target": self.target.weights,
            "mean": self.adam.mean,
            "square": self.adam.square,
        }

    def state(self) -> State:
        return {
            "tensors": to_arrays(self._tensors() | {"replay": self.replay}),
            "adam_steps": self.adam.steps,
            "rng": self.rng.bit_generator.state,
        }

    def restore(self, state: State) -> None:
        saved = to_tensors(state["tensors"])
        for name, tensor in self._tensors().items():
            tensor.copy_(saved[name])
        self.replay = saved["replay"]
        self.adam.steps = state["adam_steps"]
        self.rng.bit_generator.state = state["rng"]


class History:
    """Every step and every whole episode as columns, and the best subset so far."""

    def __init__(self) -> None:
        self.steps: dict[str, list] = defaultdict(list)
        self.episodes: dict[str, list] = defaultdict(list)
        self.best: State = {"loss": float("inf"), "features": [], "actions": []}

    def __len__(self) -> int:
        return len(self.steps["action"])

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
            kept = episode.steps[: episode.kept]
            taken = [step.action for step in kept if not step.eliminated]
            self.best = {
                "loss": loss,
                "features": list(episode.best),
                "actions": [step.action for step in kept],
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
        self.steps["reward"] = [np.nan] * len(state["steps"]["action"])  # older checkpoints lack it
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
        rewards = agent.remember(episode) if episode.steps else []
        history.add(episode, rewards, holdout(episode.best))
        if not episode.steps:  # the features to keep leave no room
            break
        context.checkpoint.offer(lambda: {"agent": agent.state(), "history": history.state()})
    return agent, history
