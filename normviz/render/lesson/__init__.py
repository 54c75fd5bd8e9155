"""A finding explained step by step, with a tiny tensor that passes through it. docs/lesson.md gives the tour."""
