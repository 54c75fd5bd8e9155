"""The index of a graph, its shapes and constants, dead-code elimination, patches and opset conversion."""
