"""Decoding images, and bringing them to the model's scale."""
