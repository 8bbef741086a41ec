name: random
module: random
version: 1
uses: [k, seed]
