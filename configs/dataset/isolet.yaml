# @package _global_
dataset:
  name: isolet
eps: 0.1
protocol:
  rate: 0.01
  epochs: 20
  batch: 256
