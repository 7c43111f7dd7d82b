"""Image data sets, and the recipe that trains a classifier on them."""
