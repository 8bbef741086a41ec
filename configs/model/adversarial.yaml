name: adversarial
