"""Scaling beyond the runtime: the sample store on disk, threads and Dask."""
