"""Reading a user's `tf.Module`: its variables, its arguments and the Python values that it uses."""
