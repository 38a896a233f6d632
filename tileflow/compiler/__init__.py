"""From operations to steps: where each runs, how it is spread, and how the whole is made to fit."""
