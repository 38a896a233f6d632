"""An emulator of Graphcore's IPU: graph -> plan -> Dask tasks -> xarray.

`__version__` is the installed release, as text.
"""

import lazy_loader

# The public names are in __init__.pyi. They load on first use, so `tileflow --help` is instant.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
