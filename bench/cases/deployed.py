"""Whole models in float32 with packed weights, against ONNX Runtime, and beside OpenVINO."""

from collections.abc import Iterator

from bench.harness.case import OURS, Case, Code

WORKLOADS = {
    "minilm": "encoders.encoder('minilm', {})",
    "bert": "encoders.encoder('bert', {})",
    "whisper": "encoders.encoder('whisper', {})",
    "resnet18": "resnets.resnet(18, {})",
    "resnet50": "resnets.resnet(50, {})",
}


def deployed() -> Iterator[Case]:
    for name, workload in WORKLOADS.items():
        code: dict[str, Code] = dict.fromkeys((OURS, "onnxruntime", "openvino"), "run()")
        if workload.startswith("encoders"):
            code["onnxruntime"] = "run(fused=True)", "run(fused=False)"
        for batch in (1, 8):
            setup = (
                "from bench.cases import encoders, models, resnets; "
                f"run = models.load({workload.format(batch)}, xp, device)"
            )
            yield Case(
                "", f"{name}_{batch}", {}, code, setup, tolerance=1e-3, peers=("onnxruntime",)
            )
