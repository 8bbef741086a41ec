clean_weight: 0.5  # of clean accuracy, against attacked
twin_weight: 0.25  # the share of attacked accuracy that is against a twin; the rest is white-box
pruning: [1.0, 1.5]  # one pruning run at each multiple of the budget
steps: 2000  # a pruning run takes half as many
ridges: [1.0, 16.0]  # one forward selection with each, in units of a column's mean variance
wrapper_size: 8  # up to this size, every proposal is judged at every size
tolerance: 0.5  # subsets within this many points of the best are tied, and the smallest wins
exact: false  # take exactly k features, not the best size up to k
rows: 20000  # the most that a model trains on while columns are chosen; a trial takes half
