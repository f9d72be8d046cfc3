"""From a traced graph to a graph file: all that the binary must know of each of ATen's ops."""
