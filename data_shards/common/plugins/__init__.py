"""Plugins: the user's models, losses, metrics and augmentations, named like `my_file.py:MyNet`."""
