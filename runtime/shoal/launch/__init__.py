"""Starting, finding and stopping the processes of a node."""
