"""Generated cases: each call is right, or refuses clearly and changes nothing."""
