defaults: [standard]
_target_: robusta_cli.classifiers.worst_case.fit_additive
