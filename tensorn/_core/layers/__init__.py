"""The primitives of neural networks' layers, and of their gradients."""
