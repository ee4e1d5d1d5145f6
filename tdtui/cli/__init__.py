"""The commands: options in, Rich tables or JSON out."""
