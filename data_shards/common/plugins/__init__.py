"""The user's own Python, named as `my_file.py:MyNet` or by an import path."""
