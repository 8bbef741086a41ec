defaults: [standard]
name: adversarial
