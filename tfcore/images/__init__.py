"""Image classification: reading data sets, the recipe and the job."""
