defaults: [standard]
_target_: robusta_cli.classifiers.standard.fit_svm
