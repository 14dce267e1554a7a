"""The solver's partitions on threads and on Dask. Only two modules import Dask."""
