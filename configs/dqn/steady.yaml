# Our agent. Unlike the paper's, it gets better as it goes.
defaults:
  - default

hidden: 32
rate: 0.001
gamma: 0.7
epsilon_end: 0.2
target_every: 50
reward: progress
clip: error
dueling: true
revisit: true
