defaults: [standard]
_target_: robusta_cli.classifiers.fdrop.trainer.fit
