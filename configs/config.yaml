defaults:
  - app
  - _self_
  - search: default
  - dqn: default
  - plus: default
  - lasso: default
  - stability: default
  - concrete: default
  - optional backbone: null
  - dataset: spambase
  - method: robusta
  - attack: pgd
  - threat: linf
  - model: standard
  - optional experiment: null

k: null  # a ceiling for the two Robusta methods, exact for baselines
seed: 0
eps: null  # the attacker's budget: the data set sets it, unless the threat does

dataset:
  classes: []  # keep only these, such as 4,7
  rows: null  # keep only this many training rows
  binary: false  # turn every value into present or absent
  scale: native  # or unit: map the data set's range to [0, 1]. Only Isolet's is another.
  split: 0  # which rows are the test rows, for SpamBase and digits, which have none of their own

# How every subset is judged. Each built-in data set has its own rate, epochs and batch.
protocol:
  rate: 0.01
  epochs: 30
  batch: 256
  cycle: false  # let the rate rise and fall
  hidden: 300
  trainings: 3
  attacked_rows: null  # attack a seeded sample of this many test rows; null for all
  certify: true
  exact_seconds: 0  # for the exact verifiers, on rows that bounds leave open; varies with load
  twin_rate: 0.001  # of the network that precomputed examples are made on: Adam's default,
  twin_batch: 256  # and its batch; null for the protocol's own
  judged_on: test  # or validation: train on the fitting rows, and leave the test rows alone

threat:
  protect: []  # features that cannot be deleted
  deleted_value: 0.0
  file: null
