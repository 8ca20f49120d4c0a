"""All that needs PyTorch. Nothing here is imported until a model of it is given."""
