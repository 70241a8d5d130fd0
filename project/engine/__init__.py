"""From a config to a run, for any LightningModule. Nothing here imports a model or a data module."""
