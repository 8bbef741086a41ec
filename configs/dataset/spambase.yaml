# @package _global_
dataset:
  name: spambase
eps: 8/255
protocol:
  rate: 0.05
  epochs: 30
  batch: 4096
search:
  c: 1  # the best of the four scales on validation rows
