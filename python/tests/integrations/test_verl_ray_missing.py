"""Without its extra, an integration says what to install. This needs neither verl nor Ray."""

import pytest


@pytest.mark.parametrize("extra", ["verl", "ray"])
def test_the_error_names_the_extra(run_host, extra):
    printed = run_host(f"""
        assert "{extra}" not in sys.modules
        sys.modules["{extra}"] = None
        try:
            import deltabox.{extra}
        except ImportError as error:
            print(error)
    """)
    assert f"pip install 'deltabox[{extra}]'" in printed
