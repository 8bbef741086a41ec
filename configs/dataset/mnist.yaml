# @package _global_
dataset:
  name: mnist
eps: 0.1
protocol:
  rate: 0.05
  epochs: 20
  batch: 10000
search:
  c: 0.25  # the best of the four scales on validation rows
