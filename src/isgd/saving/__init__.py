"""Models as versioned plain state, for .npz files, pickles and copies."""
