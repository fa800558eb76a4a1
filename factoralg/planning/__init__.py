"""From shapes alone to a plan: elimination orders, contraction trees, slicing, memory and cost."""
