"""The estimators' untuned pass over a stream. It does not import scikit-learn."""
