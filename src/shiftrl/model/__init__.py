"""The multi-domain model: mechanisms, graph, change factors and perception."""
