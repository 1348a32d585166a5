"""A trained policy as an ONNX model. Importing this needs the `onnx` package."""

from minidreamer.onnx_export.policy import policy_model

__all__ = ["policy_model"]
