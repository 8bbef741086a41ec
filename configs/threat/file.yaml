# @package _global_
# Chosen by threat=FILE.
threat:
  name: file
eps: null  # the file has its own
