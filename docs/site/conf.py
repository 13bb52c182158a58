"""Sphinx's settings. `build.py` gathers the pages, and calls it."""

from autograd_lab import __version__

project = html_title = "autograd_lab"
release = __version__
extensions = ["myst_nb", "sphinx.ext.githubpages"]

myst_enable_extensions = ["dollarmath", "amsmath", "strikethrough"]
myst_dmath_double_inline = True
myst_heading_anchors = 4
smartquotes = False  # It would turn `--check` into a dash.
nb_execution_mode = "off"
nb_merge_streams = True
mathjax_path = "tex-svg-full.js"
# Its menu offers renderers and speech that it would have to fetch.
mathjax3_config = {"options": {"enableMenu": False}}
# Jupyter and GitHub allow all of these. Any other warning, such as a broken link, stops the build.
suppress_warnings = ["myst.header", "myst.strikethrough", "misc.highlighting_failure"]
suppress_warnings += ["toc.not_included"]

html_theme = "furo"
html_static_path = ["static"]
html_favicon = "static/icon.svg"
html_css_files = ["site.css"]
html_js_files = ["frames.js"]
html_copy_source = html_show_copyright = html_use_index = False
html_theme_options = {
    "light_css_variables": {"color-brand-primary": "#0072b2", "color-brand-content": "#0072b2"},
    "dark_css_variables": {"color-brand-primary": "#5aaee8", "color-brand-content": "#5aaee8"},
}
