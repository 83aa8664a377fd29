"""Programs that rows run as child processes."""
