"""A model with all that deployment needs.

`write`, `check`, `card` and `folder` make a bundle. The other files are copied into it, and so may import
nothing of ours but each other and `data/depth.py`.
"""
