# @package _global_
# What `robusta select` starts from: a table needs less training than images do.
model:
  steps: 600
plus:
  steps: 1000
