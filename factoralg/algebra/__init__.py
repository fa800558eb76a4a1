"""What users write: polynomials, their rewrites, factors, evidence and models."""
