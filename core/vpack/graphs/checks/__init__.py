"""The calls with which the gates and the probes check a graph, and the tolerance that they apply."""
