"""An ordinary application, which knows nothing of wowquery."""

from decimal import Decimal
from uuid import UUID

from eventsourcing.application import Application
from eventsourcing.domain import Aggregate, event


class Dog(Aggregate):
    @event("Registered")
    def __init__(self, name: str, branch: str) -> None:
        self.name = name
        self.branch = branch
        self.tricks: list[str] = []
        self.fees = Decimal(0)

    @event("Trained")
    def train(self, trick: str, fee: Decimal) -> None:
        self.tricks.append(trick)
        self.fees += fee


class DogSchool(Application[UUID]):
    def register(self, name: str, branch: str) -> UUID:
        dog = Dog(name, branch)
        self.save(dog)
        return dog.id

    def train(self, dog_id: UUID, trick: str, fee: Decimal) -> None:
        dog: Dog = self.repository.get(dog_id)
        dog.train(trick, fee)
        self.save(dog)


school = DogSchool({"PERSISTENCE_MODULE": "eventsourcing.sqlite", "SQLITE_DBNAME": "school.db"})
