"""Monte Carlo."""
