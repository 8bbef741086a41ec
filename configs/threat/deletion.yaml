# @package _global_
defaults:
  - override /attack: worst

threat:
  name: deletion
eps: 3  # features deleted
