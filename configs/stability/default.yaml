samples: 100
penalties: 25
threshold: 0.6  # without k, keep the features chosen more often than this
false_selections: 1.0  # without k, the most features of pure noise expected among them
rows: 10000
