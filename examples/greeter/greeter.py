"""A workflow that counts a greeting at its start and at each change of greeting, and ends on "Bye"."""

from wowquery import query, signal, until, workflow


@workflow("hello.greeter")
class Greeter:
    def __init__(self) -> None:
        self.greeting = "Hello"
        self.greeted: list[str] = []

    async def run(self, name: str) -> None:
        self.greet(name)
        while self.greeting != "Bye":
            await self.next_greeting()
            self.greet(name)

    def greet(self, name: str) -> None:
        self.greeted.append(f"{self.greeting} {name}!")

    async def next_greeting(self) -> None:
        last = self.greeting
        await until(lambda: self.greeting != last)

    @signal
    def update_greeting(self, greeting: str) -> None:
        self.greeting = greeting

    @query
    def count(self) -> int:
        """How many greetings there have been."""
        return len(self.greeted)

    @query
    def greetings(self, last: int = 10) -> list[str]:
        """The latest greetings, newest first."""
        return self.greeted[::-1][:last]
