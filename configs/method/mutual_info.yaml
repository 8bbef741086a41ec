name: mutual_info
module: mutual_info
version: 1
uses: [k, seed]
