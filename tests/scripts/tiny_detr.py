"""An untrained DETR that is small enough for tests."""

import pytest


def tiny_detr(box_classes):
    transformers = pytest.importorskip("transformers")
    backbone = transformers.TimmBackboneConfig(backbone="test_resnet", out_indices=[4])
    sizes = {"d_model": 32, "encoder_ffn_dim": 16, "decoder_ffn_dim": 16, "encoder_layers": 1, "decoder_layers": 2}
    config = transformers.DetrConfig(backbone_config=backbone, num_queries=6, num_labels=box_classes, **sizes)
    return transformers.DetrForObjectDetection(config)
