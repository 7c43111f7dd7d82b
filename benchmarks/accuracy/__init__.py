"""How accurate the models and metrics are."""
