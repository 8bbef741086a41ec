# The recipe of `cpu` in half the epochs, for a CPU without bfloat16.
defaults:
  - cpu

name: short
standard:
  epochs: 2
robust:
  epochs: 8
