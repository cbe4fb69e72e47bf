"""Starting Git safely and at idle priority."""
