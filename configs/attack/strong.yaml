name: strong
steps: 30  # of each adaptive PGD
restarts: 2  # untargeted runs
targets: 9  # rival classes, one run each
queries: 300  # of the gradient-free search
threats: [linf, deletion, file]
