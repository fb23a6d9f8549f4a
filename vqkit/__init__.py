"""Train vector-quantization codebooks, and build faiss indexes with them.

The public names are listed in __init__.pyi. Each loads when it is first used, so importing this
package costs almost nothing.
"""

import lazy_loader

__getattr__, __dir__, _names = lazy_loader.attach_stub(__name__, __file__)
# `from vqkit import *` must not hide the real faiss or scikit-learn.
__all__ = [name for name in _names if name not in ("faiss", "sklearn", "testing")]
