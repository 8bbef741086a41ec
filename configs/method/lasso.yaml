name: lasso
module: lasso
version: 1
uses: [k, lasso]
