"""A run, or two, as one HTML file that works offline.

`contents` says what the page knows of a run, `packing` how its arrays are stored, and `html_file`
puts them in one file with plotly.js and the sources in the folder `page`.
"""

from tileflow.results.report.html_file import write

__all__ = ["write"]
