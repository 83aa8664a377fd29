"""One module for each command or small family. They load Rich only when they draw."""
