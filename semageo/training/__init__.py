"""Training on labelled chips. Nothing here imports a geospatial library."""
