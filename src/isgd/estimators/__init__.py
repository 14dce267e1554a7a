"""scikit-learn estimators: raw data in, the optimum out."""
