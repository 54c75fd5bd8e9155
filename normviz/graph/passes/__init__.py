"""The steps over the whole model that follow the accepted forms."""
