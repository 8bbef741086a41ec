# @package _global_
dataset:
  name: isolet
eps: 0.1
protocol:
  rate: 0.01
  epochs: 20
  batch: 256
search:
  c: 0.5  # the best on validation rows after a whole search; the short trials of auto take 0.25
