"""Train vector-quantization codebooks, and build faiss indexes with them.

The public names are listed in __init__.pyi. Each loads when it is first used, so importing this
package costs almost nothing.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
