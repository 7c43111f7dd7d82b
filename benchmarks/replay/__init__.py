"""Running the compiled loop on a machine that has JAX but no TensorFlow."""
