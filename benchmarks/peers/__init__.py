"""What users would write without wowquery."""
