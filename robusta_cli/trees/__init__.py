"""Sums of decision trees: their form, their robust training and their exact search. No torch."""
