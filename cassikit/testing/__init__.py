"""Checks for plugins, which `cassikit plugin check` runs and the built-in plugins pass.

    @pytest.mark.parametrize("check", plugin_checks("mine"), ids=str)
    def test_plugin(check):
        check()

A check that fails raises `AssertionError`, and one that does not apply raises `unittest.SkipTest`.
"""

from cassikit.testing.check import Check
from cassikit.testing.methods import denoiser_checks, framework_checks, network_checks
from cassikit.testing.operators import check_adjoint, operator_checks
from cassikit.testing.plugins import plugin_checks

__all__ = [
    "Check",
    "check_adjoint",
    "denoiser_checks",
    "framework_checks",
    "network_checks",
    "operator_checks",
    "plugin_checks",
]
