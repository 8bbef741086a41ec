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
