"""`--dry-run`: what a run would be, and how long it would take, without starting it."""
