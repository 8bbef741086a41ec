defaults: [standard]
name: svm
