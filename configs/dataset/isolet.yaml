# @package _global_
dataset:
  name: isolet
  scale: unit  # as the paper says; the files hold [-1, 1], on which ε means half as much
eps: 0.1
protocol:
  rate: 0.01
  epochs: 20
  batch: 4096
search:
  c: 0.5  # the best on validation rows after a whole search; the short trials of auto take 0.25
