"""Turn plain records into pictures, plots, lessons, tables and the report. Text from a model is always escaped."""
