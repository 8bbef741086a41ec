defaults: [standard]
_target_: robusta_cli.classifiers.adversarial.fit
