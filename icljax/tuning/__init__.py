"""Choosing how ICL and M²-ICL train and adapt, on validation domains and with equal budgets."""
