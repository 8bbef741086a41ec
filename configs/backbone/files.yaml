# Your own two checkpoints, and the input scaling that they were trained with.
name: files
standard: null
robust: null
mean: [0.4914, 0.4822, 0.4465]  # for a network that has none of its own, below or in its file
std: [0.2470, 0.2435, 0.2616]
size: 32
standard_mean: null
standard_std: null
standard_accuracy: null  # as published, in percent; a network far under it is refused
robust_mean: null
robust_std: null
robust_accuracy: null
