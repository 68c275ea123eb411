"""Keep the converters' chatter off the terminal."""

import io
import logging
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr

from vpack.parallel import shared


@shared
@contextmanager
def quiet_converter() -> Iterator[None]:
    """Silence a library's log, warnings and progress bars, unless vpack's debug log is on."""
    with ExitStack() as stack:
        if not logging.getLogger(__name__).isEnabledFor(logging.DEBUG):
            stack.callback(logging.disable, logging.root.manager.disable)
            logging.disable(logging.CRITICAL)
            stack.enter_context(warnings.catch_warnings(action="ignore"))
            stack.enter_context(redirect_stderr(io.StringIO()))
        yield
