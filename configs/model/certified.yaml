defaults: [standard]
name: certified
