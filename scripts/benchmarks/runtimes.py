"""CPU time an image of an exported model in each runtime, on one thread, and how far its outputs are from torch's.

python -m scripts.benchmarks.runtimes RUN model.onnx IMAGE... [--runtime openvino ...]
"""

import os
import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any

import click
import cv2
import numpy as np
import torch

import unet
from unet.inference.onnx_check import compare, probe
from unet.inference.onnx_graph import OnnxGraph
from unet.process import reuse_freed_memory

type Runner = Callable[[dict[str, np.ndarray]], Sequence[np.ndarray]]


def in_onnxruntime(file: str, outputs: list[str]) -> Runner:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(file, options)
    return lambda inputs: session.run(outputs, inputs)


def in_openvino(file: str, outputs: list[str]) -> Runner:
    import openvino

    model = openvino.Core().compile_model(file, "CPU", {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": 1})
    return lambda inputs: model(inputs).to_tuple()


def in_opencv(file: str, outputs: list[str]) -> Runner:
    net = cv2.dnn.readNetFromONNX(file)

    def run(inputs: dict[str, np.ndarray]) -> Sequence[np.ndarray]:
        for name, array in inputs.items():
            net.setInput(cv2.Mat(array, wrap_channels=False), name)
        return net.forward(outputs)

    return run


RUNTIMES = {"onnxruntime": in_onnxruntime, "openvino": in_openvino, "opencv": in_opencv}


def median_time(function: Callable[[Any], object], cases: Sequence[Any]) -> str:
    function(cases[0])
    seconds = []
    for case in cases:
        start = time.process_time()
        function(case)
        seconds.append(time.process_time() - start)
    return f"{statistics.median(seconds) * 1000:.0f} ms"


@click.command(help=__doc__)
@click.argument("run")
@click.argument("file")
@click.argument("images", nargs=-1, required=True)
@click.option("--runtime", "runtimes", multiple=True, type=click.Choice(RUNTIMES), default=["onnxruntime", "opencv"])
@torch.no_grad()
def main(run: str, file: str, images: tuple[str, ...], runtimes: tuple[str, ...]) -> None:
    os.environ |= {"ORT_DISABLE_TELEMETRY": "1", "OPENVINO_TELEMETRY_OPTOUT": "1"}
    reuse_freed_memory()
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    predictor = unet.load(run, "cpu")
    graph = OnnxGraph(predictor.model)
    canvas = graph.model.spec.preprocessing.canvas
    pixels = [cv2.resize(cv2.imread(image, cv2.IMREAD_COLOR_RGB), canvas[::-1]) for image in images]
    cases = [probe(graph, 1, canvas, boxes=1) | {"image": torch.from_numpy(each)} for each in pixels]
    arrays = [{name: tensor.numpy() for name, tensor in case.items()} for case in cases]
    click.echo(f"predict: {median_time(predictor.predict, pixels)}")
    click.echo(f"torch: {median_time(lambda case: graph(**case), cases)}")
    for name in runtimes:
        runner = RUNTIMES[name](file, list(graph.output_axes))
        gap = max(max(compare(graph, case, runner(own)).values()) for case, own in zip(cases, arrays, strict=True))
        click.echo(f"{name}: {median_time(runner, arrays)}, within {gap:.1g} of torch")


if __name__ == "__main__":
    main()
