"""Simulators, and the runner that scores policies in them."""
