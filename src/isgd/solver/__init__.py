"""Rounds of implicit steps that end at the exact optimum; see docs/method.md."""
