"""Widgets that draw the data they are given. They start no work and change no lab state."""
