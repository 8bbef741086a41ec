# @package _global_
# What `robusta select` starts from: a table needs less training than images do.
model:
  steps: 500
  attack_steps: 3
plus:
  steps: 800
  wrapper_size: 4
