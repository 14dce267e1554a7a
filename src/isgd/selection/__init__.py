"""Paths of penalties, and how their models do on rows held out."""
