"""From a graph to loop nests: a file for each pass."""
