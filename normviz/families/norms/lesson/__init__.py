"""The lessons of the family `norms`, which add to the walk in `render/lesson/`."""
