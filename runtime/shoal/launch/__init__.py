"""Starting, finding and stopping nodes and their processes."""
