name: concrete
module: concrete
version: 1
uses: [k, seed, concrete]
