defaults: [standard]
name: additive
