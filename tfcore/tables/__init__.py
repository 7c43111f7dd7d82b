"""Tables: reading them, encoding their columns, and training on them."""
