"""Scaled add: X - aX + bY in place, and its siblings X + bY and aX + bY."""
