"""`wowquery demo`."""

from wowquery.demo.shop import open_shop


async def demo() -> None:
    """Fill a small shop in a temporary file, and show some queries with their answers."""
    from wowquery.cli.display.tour import show_tour

    async with open_shop() as plane:
        await show_tour(plane)
