import vpack

import vpack_ko


def test_the_plugin_conforms():
    """Every hook's answer, and a whole gated build. The plugin need not be installed."""
    result = vpack.testing.check_plugin(vpack.Language("ko", vpack_ko))
    assert result.passed, str(result)
