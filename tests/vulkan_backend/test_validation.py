"""The validation layer's silence means something only if it would speak."""

import os

import pytest
from compare import run_script

REQUIRED = os.environ.get("MASAGO_REQUIRE_VULKAN") == "1"


@pytest.mark.skipif(not REQUIRED, reason="the validation layer is off; `make test-vulkan` turns it on")
@pytest.mark.parametrize("barriers", [True, False])
def test_the_layer_reports_a_missing_barrier(vulkan, tmp_path, barriers):
    script = f"""
        import masago as mg
        from masago.backends.vulkan import replay
        if not {barriers}:
            replay.write_barrier = lambda commands: None
        a = mg.arange(100_000, dtype="i4", device="vulkan")
        (a - a.max()).numpy()
    """
    printed = run_script(tmp_path / "main.py", script, allow_complaints=not barriers)
    assert printed == "" if barriers else "Validation Error" in printed and "SYNC-HAZARD" in printed
