"""Message passing on factor graphs and region graphs."""
