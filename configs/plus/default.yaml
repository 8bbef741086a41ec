clean_weight: 0.5  # of clean accuracy, against attacked
pruning: [1.0, 1.5]  # one pruning run at each multiple of the budget
steps: 2000  # of each pruning run
wrapper_size: 8  # the largest subset that the wrapper builds
tolerance: 0.5  # without k, take the smallest subset within this many points of the best
exact: false  # take exactly k features, not the best size up to k
rows: 20000  # to train the classifier that judges a candidate
