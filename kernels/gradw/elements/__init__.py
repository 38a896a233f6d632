"""GradW for single elements, through PopLibs' element-wise codelet.

The elements are cut among chips and tiles as blocks are. A *line* is one column of `q` or of `s`.
The codelet wants each line's batch contiguous, and a tile receives just the lines that it uses.
"""
