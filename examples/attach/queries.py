"""All that it takes to query the application."""

from school import Dog, school

from wowquery import QueryPlane
from wowquery_eventsourcing import follow

dogs = follow(school, Dog, name="school.dog", tenant=lambda dog: dog.branch)
plane = QueryPlane([dogs]).blocking()
