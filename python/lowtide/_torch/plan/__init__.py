"""Asks the binary for plans, keeps them, and explains them."""
