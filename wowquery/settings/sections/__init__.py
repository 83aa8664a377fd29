"""The declaration of every core setting, a module for each large section of the file."""
