"""Runs exported models in ONNX Runtime, for the tests.

Standard input is a JSON list of {"model": PATH, "inputs": {NAME: NESTED LISTS}}. Standard output is a list with each
model's output, flat, under its name, and its metadata.
"""

import json
import sys
from typing import Any

import numpy as np
import onnxruntime


def run(model: str, inputs: dict[str, Any]) -> dict[str, Any]:
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    types = {given.name: np.int64 if "int64" in given.type else np.float32 for given in session.get_inputs()}
    [output] = session.run(None, {name: np.array(values, types[name]) for name, values in inputs.items()})
    return {session.get_outputs()[0].name: output.flatten().tolist(), **session.get_modelmeta().custom_metadata_map}


if __name__ == "__main__":
    json.dump([run(**job) for job in json.load(sys.stdin)], sys.stdout)
