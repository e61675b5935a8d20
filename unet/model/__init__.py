"""The U-Net, the contract of its heads, and checkpoints."""
