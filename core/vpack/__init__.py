"""vpack turns small language models into checked Core ML resources.

The public names are listed in `__init__.pyi`. Each is imported on first use, so that `import vpack` costs
milliseconds and never loads torch or coremltools.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
