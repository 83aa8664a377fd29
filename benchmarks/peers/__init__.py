"""The peers that wowquery is measured against: what users would write without it."""
