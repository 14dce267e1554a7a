"""The solver's partitions on threads and on Dask."""
