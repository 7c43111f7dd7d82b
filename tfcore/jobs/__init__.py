"""What the image and table classifiers share: a recipe, the loop, early stopping and the exported model."""
