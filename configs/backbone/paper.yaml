# For a GPU: the CIFAR stem, from scratch, the robust one with PGD.
name: paper
mean: [0.4914, 0.4822, 0.4465]
std: [0.2470, 0.2435, 0.2616]
standard: &recipe
  stem: cifar
  size: 32
  weights: null
  epochs: 60
  batch: 128
  rate: 0.002
  weight_decay: 0.1
  shift: 4
  attack_steps: 0
  eps: 0
robust:
  <<: *recipe
  epochs: 30
  attack_steps: 10
  eps: 8/255
