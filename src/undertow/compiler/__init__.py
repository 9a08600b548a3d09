"""From a graph to loop nests, whatever the back end. `pipeline` lists the passes in order."""
