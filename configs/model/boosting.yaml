defaults: [standard]
name: boosting
