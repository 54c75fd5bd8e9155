"""Pictures, plots, lessons, tables and the report, from plain records. Text from a model is always escaped."""
