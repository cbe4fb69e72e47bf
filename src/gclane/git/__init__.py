"""Starting Git safely and quietly; finding, naming and reading repositories. Knows no queue."""
