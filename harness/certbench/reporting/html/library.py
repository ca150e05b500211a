"""The script that draws plots in a browser: Vega, Vega-Lite and Vega-Embed."""

from contextlib import suppress
from importlib.metadata import version

import vl_convert
from platformdirs import user_cache_path

from certbench.reporting.files import replace_file
from certbench.reporting.plots.style import VEGA_LITE


def plotting_script() -> str:
    """Bundling it from vl-convert's copy takes seconds, so it is kept where that is possible."""
    name = f"vega-{VEGA_LITE}-{version('vl-convert-python')}.js"
    kept = user_cache_path("certbench") / "report" / name
    with suppress(OSError):
        return kept.read_text(encoding="utf-8")
    # Its type stub omits that the snippet has a default.
    script = vl_convert.javascript_bundle(vl_version=VEGA_LITE)  # type: ignore[call-arg]
    with suppress(OSError):
        replace_file(kept, script)
    return script
