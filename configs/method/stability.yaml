name: stability
module: stability
version: 2
uses: [k, seed, stability]
