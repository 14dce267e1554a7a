"""The cells of the `calls` suite: a call of ours, and its peers."""
