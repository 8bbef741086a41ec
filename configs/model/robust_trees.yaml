defaults: [standard]
_target_: robusta_cli.trees.training.fit
