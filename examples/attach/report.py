"""Writes through the application, and reads that back at once: a page, a monthly sum, and the past."""

from datetime import UTC, datetime
from decimal import Decimal

from queries import dogs, plane
from school import school

from wowquery import Caller, F

fido, rex = school.register("Fido", "north"), school.register("Rex", "north")
school.register("Lassie", "south")
school.train(fido, "sit", Decimal("12.50"))
school.train(rex, "sit", Decimal("12.50"))
school.train(fido, "roll over", Decimal("20.00"))

north = plane.api.of(Caller(tenant="north")).strong().snapshots(dogs)

page = north.paged(F.state.tricks == "sit", sort=[F.state.fees.desc()], size=5)
print(f"{page.total} can sit:", ", ".join(row.state.name for row in page.items))

month = F.first_event_time.date_histogram("month", "month")
for row in north.aggregate(group_by=[month], metrics=[F.state.fees.sum("fees")]):
    joined = datetime.fromtimestamp(row["month"] / 1000, UTC)
    print(f"Fees of the dogs that joined in {joined:%B %Y}: {row['fees']:.2f}")

print("Fido at version 2:", north.get(fido, version=2).state.tricks)
print("Fido now:", north.get(fido, at=datetime.now(UTC)).state.tricks)
