"""Hold two models, or a chain and its form, against each other, and reach a verdict."""
