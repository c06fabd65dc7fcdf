"""The verbs and jobs on Dask collections. Each chunk is a local run, and Dask does all the scheduling."""
