"""What a model is: polynomials, their rewrites, factors, evidence, and the flat arrays behind them."""
