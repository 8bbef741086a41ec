# @package _global_
defaults:
  - override /backbone: cpu

dataset:
  name: cifar10
eps: 8/255
protocol:
  rate: 0.05
  epochs: 10
  batch: 1024
  attacked_rows: 1000  # on a GPU, try null
search:
  # With 1, a few outliers make every standard feature look sturdy, and no queue offers robust ones.
  ig_quantile: 0.6
  # The paper's first trick. Noise harms standard features far less than an attack does, so with
  # equal weights they enter the subset, and a handful of them undo its robustness.
  c: 0.5
  gaussian_weight: 4
