# @package _global_
dataset:
  name: digits
eps: 0.1
protocol:
  rate: 0.01
  epochs: 50
  batch: 128
