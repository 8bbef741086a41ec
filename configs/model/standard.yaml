# The other models start from these values.
_target_: robusta_cli.classifiers.standard.fit
eps: null  # the budget that a defence prepares for; null for the selection's
steps: 2000  # adversarial, certified and additive: training steps,
attack_steps: 5  # PGD steps in each (adversarial only),
rate: 0.01  # the peak learning rate,
weight_decay: 1.0  # the decay at 1,000 rows, which falls with their square root,
clean_weight: 0.3  # and the share of the loss on clean rows, which robust_trees reads too
evasions: true  # robust_trees: train on the flips and deletions that evade; or else ignore both
margin: null  # robust_trees: how far past its budget a row is trained, on average; null lets select choose
lightgbm: {}  # robust_trees and boosting: LightGBM's parameters, in place of those that would be chosen
thresholds: 8  # certified and additive: the most for one column; certified can do with 0
C: 1.0  # svm and fdrop: the weight of the hinge loss,
rows: 10000  # and the most rows to fit on
