# @package _global_
method:
  name: lasso_classes
  module: lasso
  version: 1
  uses: [k, lasso]
lasso:
  target: classes
