"""The one training loop, and the weights that candidates share."""
