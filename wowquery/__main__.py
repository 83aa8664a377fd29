"""`python -m wowquery`."""

from wowquery.cli import main

main()
