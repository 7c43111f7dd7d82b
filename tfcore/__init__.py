"""A compiled training loop, trustworthy metrics and exact resumption for plain TensorFlow models."""

import lazy_loader

# TensorFlow takes seconds to load, so each name in `__init__.pyi` is imported on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
