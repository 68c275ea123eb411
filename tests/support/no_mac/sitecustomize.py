"""Run by each Python that the tests start: it reports the kernel of macOS 14, whose Core ML vpack does not use."""

import platform

platform.release = lambda: "23.0.0"
