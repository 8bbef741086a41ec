name: fgsm
threats: [linf, file]
