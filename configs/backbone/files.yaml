# Your own two checkpoints, and the input scaling that they were trained with.
name: files
standard: null
robust: null
mean: [0.4914, 0.4822, 0.4465]
std: [0.2470, 0.2435, 0.2616]
size: 32
