"""What the rows run in processes of their own."""
