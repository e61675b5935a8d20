"""What the benchmarks compare with. The U-Net and DETR need the `peers` extra."""

from scripts.peers.detr import DetrPeer
from scripts.peers.faster_rcnn import FasterRCNNPeer
from scripts.peers.mask_rcnn import MaskRCNNPeer
from scripts.peers.unet import UNetPeer

PEERS = {"u-net": UNetPeer, "faster-rcnn": FasterRCNNPeer, "mask-rcnn": MaskRCNNPeer, "detr": DetrPeer}
