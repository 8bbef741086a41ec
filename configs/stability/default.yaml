samples: 100
penalties: 25
threshold: 0.6  # without k, keep the features chosen more often than this
rows: 10000
