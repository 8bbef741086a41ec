queues: [mi, tree, f, mi_ig, tree_ig, f_ig]  # the agent's actions; or scoring functions of yours
evaluator: fast  # or retrain: the paper's fit from scratch at every step
noise: scaled  # or literal: the paper's words
c: auto  # scaled: σ = c·ε·√m
error_rate: 0.1  # literal: the paper's μ
patience: 5  # steps without progress that end an episode
elimination: 0.05  # a rise in loss that drops the feature

# The three tricks of the paper's Appendix F.
natural_weight: 1.0
gaussian_weight: 1.0
clip: null
log_size: false

# The fast evaluator's network, and its training at each step.
hidden: 64
steps: 16
batch: 256
rate: 0.011

ig_quantile: 1.0  # attributions above this quantile all count as the most fragile
rows: 4000  # the most validation rows in the loss
score_rows: 10000  # the most rows behind the queues
