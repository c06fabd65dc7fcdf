"""The verbs on Dask arrays. Each chunk is a local run, and Dask does all the scheduling."""
