defaults:
  - _self_
  - search: default
  - dqn: default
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

# How every subset is judged. The data set sets the rate, the epochs and the batch.
protocol:
  hidden: 300
  trainings: 3
  attacked_rows: null  # attack a seeded sample of this many test rows; null for all
  certify: true

threat:
  protect: []  # features that cannot be deleted
  deleted_value: 0.0
  file: null

model:
  eps: null  # the budget that a defence prepares for; null for the selection's
  steps: 2000  # adversarial: training steps,
  attack_steps: 5  # PGD steps in each,
  rate: 0.01  # the peak learning rate,
  weight_decay: 1.0  # the decay at 1,000 rows, which falls with their square root,
  clean_weight: 0.3  # and the share of the loss on clean rows
  C: 1.0  # svm and fdrop: the weight of the hinge loss,
  rows: 10000  # and the most rows to fit on

plus:
  clean_weight: 0.5  # of clean accuracy, against attacked
  pruning: [1.0, 1.5]  # one pruning run at each multiple of the budget
  steps: 2000  # of each pruning run
  wrapper_size: 8  # the largest subset that the wrapper builds
  tolerance: 0.5  # without k, take the smallest subset within this many points of the best
  exact: false  # take exactly k features, not the best size up to k
  rows: 20000  # to train the classifier that judges a candidate

lasso:
  target: number  # the label as a number, or "classes" for the multi-class form

stability:
  samples: 100
  penalties: 25
  threshold: 0.6  # without k, keep the features chosen more often than this
  rows: 10000

concrete:
  supervised: false
  steps: 3000
  batch: 256
