"""A finding explained step by step, with a tiny tensor that passes through it.

The *walk* is the part of a lesson that follows that tensor through the finding's nodes, with a page for each step.
docs/lesson.md gives the tour.
"""
