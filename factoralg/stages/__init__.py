"""What `tau=`, `seconds=` and `error=` run: stages, the budgets that choose among them, and one driver."""
