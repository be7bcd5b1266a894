"""Latent Interface Training: robot policies that keep working when the camera moves or the light changes."""

import lazy_loader

# Each is imported on first use, as __init__.pyi lists them: `--help` and `robolit.method` must not wait for the rest.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
