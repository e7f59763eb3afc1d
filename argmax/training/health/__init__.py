"""A run's health: the vital signs in its log, and the rules by which the doctor reads them."""
