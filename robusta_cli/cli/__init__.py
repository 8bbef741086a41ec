"""Verbs, overrides, messages, exit codes and launchers. The only place that knows Hydra."""
