name: stability
module: stability
version: 1
uses: [k, seed, stability]
