"""Fair yardsticks for a floor controller: fixed floors, a risk budget, and baselines tuned to it."""
