name: all
module: all
version: 1
uses: []
