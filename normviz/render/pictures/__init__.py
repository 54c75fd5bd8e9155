"""Pictures of graphs: which cards to draw, what is written on them, where they go, and the SVG."""
