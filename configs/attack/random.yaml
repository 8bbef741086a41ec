name: random
threats: [linf, deletion, file]
