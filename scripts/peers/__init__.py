"""What the benchmarks compare with. The U-Net needs the `peers` extra."""

from scripts.peers.faster_rcnn import FasterRCNNPeer
from scripts.peers.mask_rcnn import MaskRCNNPeer
from scripts.peers.unet import UNetPeer

PEERS = {"u-net": UNetPeer, "faster-rcnn": FasterRCNNPeer, "mask-rcnn": MaskRCNNPeer}
