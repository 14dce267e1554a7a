"""Models as one versioned .npz file, without pickle."""
