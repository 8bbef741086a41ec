# @package _global_
# Chosen by dataset=FILE. The table is read, split and encoded as by `robusta select`.
dataset:
  name: table
eps: 0.25  # in each column's spread
protocol:
  batch: 128
  hidden: 100
  cycle: true
  attacked_rows: 5000
