"""Unstructured sparse products, in which every non-zero weight stands alone.

- `arithmetic`, `meta_info` and `costs`: PopLibs' static element-wise codelet.
- `cells`, `work` and `tiles`: how the matrix and the batch are cut, and the words for the parts.
- `weights` and `gather`: how the weights get into the order in which the vertices take them.
- `operation`, `candidates` and `spreading`: tileflow's own planner, and the steps that it emits.
"""
