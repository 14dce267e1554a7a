"""Users' containers in, a design matrix out."""
