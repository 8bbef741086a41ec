defaults: [standard]
name: fdrop
