"""Deep Q-learning (Mnih et al., 2013), with a dueling head (Wang et al., 2016) as an option."""

import numpy as np
import torch
from torch import Tensor

from robusta_cli.classifiers.manual import ManualAdam, ManualNet
from robusta_cli.classifiers.tensors import derived_seed, generator, to_arrays, to_tensors
from robusta_cli.progress import State
from robusta_cli.selection.robusta.environment import Episode
from robusta_cli.settings.selection import DQNSettings

COUNT_SCALE = 20  # brings action counts near the range of the state's other numbers


class Agent:
    """The Q-network is tiny, so it stays on the CPU whatever device the classifiers use."""

    def __init__(self, actions: int, settings: DQNSettings, seed: int) -> None:
        self.actions, self.settings = actions, settings
        self.rng = np.random.default_rng(derived_seed(seed, 2))
        self.scale = torch.tensor([1.0] * 3 + [COUNT_SCALE] * actions + [1.0] * actions)[:, None]
        size = len(self.scale)
        self.head = torch.eye(actions)  # from the network's outputs to the actions' values
        if settings.dueling:
            self.head = torch.cat([self.head - 1 / actions, torch.ones(actions, 1)], 1)
        outputs, rng = self.head.shape[1], generator(seed, 2)
        self.q = ManualNet.random(size, settings.hidden, outputs, rng, self.scale.device)
        self.target = self.q.widened(0)
        self.adam = ManualAdam(self.q)
        # Each row is a state, the next state, the action, the reward, and 0 at an episode's end.
        self.replay = torch.empty(0, 2 * size + 3)

    def _explores(self, step: int) -> bool:
        s = self.settings
        epsilon = np.interp(step, [0, s.epsilon_steps], [s.epsilon_start, s.epsilon_end])
        return s.policy == "random" or self.rng.random() < float(epsilon)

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

    def remember(self, episode: Episode) -> None:
        """Steps enter the replay when their episode ends: only then is the terminal one known."""
        rewards = episode.rewards() if self.settings.reward == "shaped" else episode.progress()
        if self.settings.clip == "reward":
            rewards = np.sign(rewards).tolist()
        rows = [
            [*step.state, *step.next_state, step.action, reward, i + 1 < len(rewards)]
            for i, (step, reward) in enumerate(zip(episode.steps, rewards, strict=False))
        ]
        if rows:
            self.replay = torch.cat([self.replay, torch.from_numpy(np.array(rows, np.float32))])

    def learn(self, step: int) -> None:
        s = self.settings
        if s.policy == "random" or step < s.learning_starts or not len(self.replay):
            return
        batch = self.replay[self.rng.integers(len(self.replay), size=s.batch)].T
        size = len(self.scale)
        states, next_states, actions, rewards, goes_on = batch.split([size, size, 1, 1, 1])
        future = (self.head @ self.target.forward(next_states / self.scale)[1]).amax(0)
        goal = rewards + s.gamma * goes_on * future
        states, taken = states / self.scale, self.head.T.index_select(1, actions[0].long())
        hidden, outputs = self.q.forward(states)
        error = (taken * outputs).sum(0) - goal
        if s.clip == "error":
            error.clamp_(-1, 1)
        self.adam.step(states, hidden, taken * error, s.rate)
        if step % s.target_every == 0:
            self.target.weights.copy_(self.q.weights)

    def _tensors(self) -> dict[str, Tensor]:
        adam = self.adam
        return {
            "q": self.q.weights,
            "target": self.target.weights,
            "mean": adam.mean,
            "square": adam.square,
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
        self.replay, self.adam.steps = saved["replay"], state["adam_steps"]
        self.rng.bit_generator.state = state["rng"]
