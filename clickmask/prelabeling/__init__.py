"""Drawing an image's objects before anybody clicks."""
