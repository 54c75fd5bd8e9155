"""An abstract interpreter: it runs nodes on a symbol X, and gives each result as a layout and a polynomial."""
