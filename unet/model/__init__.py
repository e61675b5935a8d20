"""The U-Net and its three heads."""
