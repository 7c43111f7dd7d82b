"""What the image and table classifiers share: hyperparameters, the job's loop, early stopping and the export."""
