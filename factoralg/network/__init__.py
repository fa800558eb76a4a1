"""A model as numbered variables and flat float arrays: all that planning and the engines see."""
