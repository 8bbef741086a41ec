# @package _global_
# A rough answer in a tenth of the time.
dqn:
  steps: 400
  epsilon_steps: 300
  target_every: 100
plus:
  steps: 400
  wrapper_size: 3
