"""What `seconds=` does: it spends the time where the error falls fastest."""
