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
  c: 0.25  # level with 0.5 on validation rows, and its subsets are nearer to the size in the paper
