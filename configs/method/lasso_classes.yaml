# @package _global_
method:
  name: lasso_classes
  _target_: robusta_cli.selection.baselines.select_lasso
  version: 1
  uses: [k, lasso]
lasso:
  target: classes
