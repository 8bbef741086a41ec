name: lasso
_target_: robusta_cli.selection.baselines.select_lasso
version: 1
uses: [k, lasso]
