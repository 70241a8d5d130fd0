"""What needs a `Task` and its `DataModule`: checking data, prediction files and ONNX."""
