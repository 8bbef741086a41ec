defaults: [standard]
name: robust_trees
