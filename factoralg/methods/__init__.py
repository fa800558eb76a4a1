"""One file for each method. A helper lives beside the method that needs it."""
