"""Replays plans, and keeps account of what a step holds."""
