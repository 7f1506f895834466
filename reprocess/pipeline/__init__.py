"""The Dask graph, clusters and resume. Nothing else imports Dask."""
