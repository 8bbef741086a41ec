name: pgd
steps: 20
restarts: 1
threats: [linf, file]
