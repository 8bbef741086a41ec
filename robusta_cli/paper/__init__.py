"""The paper: its data sets, the stages of an experiment, and the plan of its tables."""
