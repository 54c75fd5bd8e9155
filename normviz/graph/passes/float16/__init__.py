"""The passes that make a float16 model: `Rescaling` brings tensors into range, and `Narrowing` assigns the types."""
