"""The conversion to float16: find the places that would break, choose their remedies, and measure the result."""
