"""Git LFS: the folders that hold its files, and the pointers that name them."""
