"""The decision stage: from draws and a loss to actions."""
