# @package _global_
# How `train` and `evaluate` use Hydra. An experiment, or the command line, may change any of it.
defaults:
  - override /hydra/launcher: joblib
  - override /hydra/hydra_logging: none
  - override /hydra/job_logging: none

hydra:
  run:
    dir: outputs/${now:%Y-%m-%d}/${now:%H-%M-%S-%f}  # two cached runs may share a second
  sweep:
    dir: multirun/${now:%Y-%m-%d}/${now:%H-%M-%S-%f}
  callbacks:
    sweep_folder:
      _target_: robusta_cli.cli.app.SweepFolder
