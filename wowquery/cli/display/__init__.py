"""What a terminal shows, drawn with Rich."""
