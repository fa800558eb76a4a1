"""What every layer needs of the machine: compilation, memory, threads and progress."""
