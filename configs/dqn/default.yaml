# The paper's Appendix F.
policy: dqn  # or random: the control
steps: 4000
hidden: 128
rate: 0.01
batch: 64
gamma: 1.0
epsilon_start: 1.0
epsilon_end: 0.1
epsilon_steps: 3000
learning_starts: 100
target_every: 1000
reward: shaped  # Equations 9 and 10; or progress: the fall in the episode's best loss
clip: null  # as Mnih et al. do: each reward to its sign, or each error to ±1
dueling: false  # learn a state's value apart from each action's advantage
revisit: false  # when not exploring, start an episode with part of the best one so far
