"""Sphinx configuration. `make docs` builds the site into build/docs."""

import logging
import sys
from pathlib import Path
from typing import Any

import jax

import jaxbind

# The demos share one process, and the sharding demo needs these before a backend starts.
jax.config.update("jax_num_cpu_devices", 8)

# The build prints every record of level INFO, and scikit-fem writes two for each assembly.
logging.getLogger("skfem").setLevel(logging.WARNING)

project = "jaxbind"
version = release = jaxbind.__version__
copyright = "2026, the jaxbind developers"

sys.path.append(str(Path(__file__).parent))
extensions = [
    "mathml",
    "special_table",
    "myst_parser",
    "sphinx.ext.autodoc",
    "sphinx.ext.napoleon",
    "sphinx_gallery.gen_gallery",
]
myst_heading_anchors = 3
myst_enable_extensions = ["dollarmath"]
autodoc_typehints = "none"
autodoc_mock_imports = ["torch"]
default_role = "code"
html_theme = "furo"
html_title = "jaxbind"
html_math_renderer = "mathml"
html_static_path = ["_static"]
html_css_files = ["site.css"]
suppress_warnings = ["config.cache"]  # the function below cannot be pickled


def reset_jax(*_: Any) -> None:
    jax.config.update("jax_enable_x64", False)


# A demo with a line `# test: NAME` needs a heavy toolchain. It is shown without being run, with the
# picture that it drew, from _static.
_LIGHT_DEMOS = [
    demo.name
    for demo in Path(__file__).parents[1].glob("demos/plot_*.py")
    if "\n# test: " not in demo.read_text()
]

sphinx_gallery_conf = {
    "filename_pattern": "|".join(_LIGHT_DEMOS),
    "examples_dirs": "../demos",
    "gallery_dirs": "gallery",
    "ignore_pattern": r"(^|/)(?!plot_)[^/]*\.py$",
    "within_subsection_order": "FileNameSortKey",
    "reset_modules": ("matplotlib", reset_jax),
    "download_all_examples": False,
    "remove_config_comments": True,
    "write_computation_times": False,
}
