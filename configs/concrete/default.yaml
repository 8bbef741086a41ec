supervised: false
steps: 3000
batch: 256
